// Between the flat buffers, where filters are [out, height, width, in], and named tensors in PyTorch's
// layout, where they are [out, in, height, width].
#pragma once

#include <span>

#include "graph/parameters.h"
#include "io/safetensors.h"

namespace kiln::train {

Shape stored_shape(const Parameter& parameter);

/// Adds the parameters from `first_role` on, each under `prefix` and its name.
void store_tensors(io::TensorFile& file, std::string_view prefix, const ParameterLayout& layout,
                   std::span<const float> flat, Role first_role = Role::statistic);

/// The reverse. Returns a line for each parameter that is missing or has another shape, and leaves those
/// alone.
std::vector<std::string> load_tensors(const io::TensorFile& file, std::string_view prefix,
                                      const ParameterLayout& layout, std::span<float> flat,
                                      Role first_role = Role::statistic);

}  // namespace kiln::train
