#pragma once

#include <cuda_runtime_api.h>

#include "runtime/cluster.h"

namespace kiln::cuda {

/// Makes this rank's card current, and returns its properties. Throws on every rank if two would share one.
cudaDeviceProp select_card(Cluster& cluster);

}  // namespace kiln::cuda
