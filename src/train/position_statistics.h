#pragma once

#include "data/loader.h"
#include "kiln/ops.h"
#include "runtime/cluster.h"

namespace kiln::train {

/// Sets the mean and deviation of each position and channel, over the images as evaluation sees them.
/// The ranks share the pass, and the result does not depend on how many they are.
void measure_positions(Normalization& normalization, const data::Source& images, data::LoaderOptions options,
                       Cluster& cluster);

}  // namespace kiln::train
