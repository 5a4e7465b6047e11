#include "train/flat_tensors.h"

namespace kiln::train {
namespace {

// Calls visit(index in the flat buffer, index in the stored tensor) for each element.
template <class Visit>
void for_elements(const Parameter& parameter, Visit visit) {
  const Shape& shape = parameter.shape;
  const int64_t taps = shape.size() == 4 ? shape[1] * shape[2] : 1;
  const int64_t channels = shape.empty() ? 1 : shape.back();
  const int64_t count = parameter.count();
  for (int64_t filter = 0; filter < count; filter += taps * channels) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t c = 0; c < channels; ++c)
        visit(parameter.offset + filter + tap * channels + c, filter + c * taps + tap);
    }
  }
}

}  // namespace

Shape stored_shape(const Parameter& parameter) {
  const Shape& shape = parameter.shape;
  return shape.size() == 4 ? Shape{shape[0], shape[3], shape[1], shape[2]} : shape;
}

void store_tensors(io::TensorFile& file, std::string_view prefix, const ParameterLayout& layout,
                   std::span<const float> flat, Role first_role) {
  for (const Parameter& parameter : layout.parameters()) {
    if (parameter.role < first_role) continue;
    io::StoredTensor tensor{stored_shape(parameter), std::vector<float>(parameter.count())};
    for_elements(parameter,
                 [&](int64_t in_flat, int64_t in_tensor) { tensor.values[in_tensor] = flat[in_flat]; });
    file.tensors[std::string(prefix) + parameter.name] = std::move(tensor);
  }
}

std::vector<std::string> load_tensors(const io::TensorFile& file, std::string_view prefix,
                                      const ParameterLayout& layout, std::span<float> flat, Role first_role) {
  std::vector<std::string> problems;
  for (const Parameter& parameter : layout.parameters()) {
    if (parameter.role < first_role) continue;
    const std::string name = std::string(prefix) + parameter.name;
    const auto found = file.tensors.find(name);
    if (found == file.tensors.end()) {
      problems.push_back(name + " is missing");
    } else if (const io::StoredTensor& tensor = found->second; tensor.shape != stored_shape(parameter)) {
      problems.push_back(fmt::format("{} is {} in the file and {} in the model", name,
                                     to_string(tensor.shape), to_string(stored_shape(parameter))));
    } else {
      for_elements(parameter,
                   [&](int64_t in_flat, int64_t in_tensor) { flat[in_flat] = tensor.values[in_tensor]; });
    }
  }
  return problems;
}

}  // namespace kiln::train
