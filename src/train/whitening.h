#pragma once

#include "graph/parameters.h"
#include "train/options.h"

namespace kiln::train {

/// Sets each filter that starts as Init::whitening, and has not been loaded, from up to 5,000 of `images`.
void start_whitening_filters(std::span<float> weights, const ParameterLayout& layout,
                             const TrainOptions& options, const data::Source& images);

}  // namespace kiln::train
