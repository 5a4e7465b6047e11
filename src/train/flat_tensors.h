// Between the flat buffers, where filters are [out, height, width, in], and named tensors in PyTorch's
// layout, where they are [out, in, height, width]. The columns of a Dense that was given a feature map
// differ in the same way.
#pragma once

#include <span>

#include "graph/parameters.h"
#include "io/safetensors.h"

namespace kiln::train {

/// In the metadata of each file that kiln wrote.
inline constexpr const char* kVersionKey = "kiln.version";

Shape stored_shape(const Parameter& parameter);

/// For a tensor of the batch norms that --split-bn adds, its twin in the model itself. Any other name stays.
std::string without_split(std::string name);

/// The name of the layer that holds the first filter or matrix, such as "conv1".
std::string first_layer(const ParameterLayout& layout);

/// How a file's tensors differ from a model's.
struct Misfits {
  std::vector<std::string> reshaped;  ///< A line each, with both shapes.
  std::vector<std::string> missing;   ///< The names that the file lacks,
  std::vector<std::string> foreign;   ///< and those that the model lacks.

  /// Throws an Error that lists the first few of each kind, if there are any.
  void require_none(const std::string& file, std::string_view advice = "") const;
};

/// Adds the parameters from `first_role` to the end of `flat`, each under `prefix` and its name.
void store_tensors(io::TensorFile& file, std::string_view prefix, const ParameterLayout& layout,
                   std::span<const float> flat, Role first_role = Role::statistic);

/// The reverse, from any version of the format. Parameters that are missing or have another shape are left
/// alone.
Misfits load_tensors(const io::TensorFile& file, std::string_view prefix, const ParameterLayout& layout,
                     std::span<float> flat, Role first_role = Role::statistic);

/// The same for one tensor, which is made from what `file` calls `name`.
void load_tensor(const io::TensorFile& file, const io::StoredTensor& tensor, const std::string& name,
                 const Parameter& parameter, std::span<float> flat, Misfits& misfits);

}  // namespace kiln::train
