#pragma once

#include <string>

#include "graph/graph.h"

namespace kiln {

/// A line for each launch and each op, with its layer and its tensors. A parameter shows as its name.
std::string to_string(const Graph& graph);

}  // namespace kiln
