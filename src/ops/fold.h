#pragma once

#include "graph/graph.h"

namespace kiln {

/// For a fused graph that will not be differentiated. Moves the scale of each batch norm that follows a
/// convolution into the filter; and its shift, residual and activation into the convolution, if the target
/// has such an epilogue, or recommends an engine with one.
void fold_into_convolutions(Graph& graph);

}  // namespace kiln
