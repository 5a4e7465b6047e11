#include "train/flat_tensors.h"

#include <algorithm>

namespace kiln::train {
namespace {

// Calls visit(index in the flat buffer, index in the stored tensor) for each element. A matrix whose columns
// go through `pixels` pixels is laid out as a filter of that many taps.
template <class Visit>
void for_elements(const Parameter& parameter, int64_t pixels, Visit visit) {
  const Shape& shape = parameter.shape;
  const int64_t taps = (shape.size() == 4 ? shape[1] * shape[2] : 1) * pixels;
  const int64_t channels = (shape.empty() ? 1 : shape.back()) / pixels;
  const int64_t count = parameter.count();
  for (int64_t filter = 0; filter < count; filter += taps * channels) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t c = 0; c < channels; ++c)
        visit(parameter.offset + filter + tap * channels + c, filter + c * taps + tap);
    }
  }
}

// Version 1 left a matrix's columns in the order that they have in memory.
int64_t stored_pixels(const io::TensorFile& file, const Parameter& parameter) {
  const auto version = file.metadata.find(kVersionKey);
  return version != file.metadata.end() && version->second == "1" ? 1 : parameter.pixels;
}

}  // namespace

Shape stored_shape(const Parameter& parameter) {
  const Shape& shape = parameter.shape;
  return shape.size() == 4 ? Shape{shape[0], shape[3], shape[1], shape[2]} : shape;
}

std::string without_split(std::string name) {
  const size_t split = name.find(".aux_bn.");
  return split == std::string::npos ? name : name.erase(split, name.rfind('.') - split);
}

std::string first_layer(const ParameterLayout& layout) {
  const auto first = std::ranges::find(layout.parameters(), Role::weight, &Parameter::role);
  return first == layout.parameters().end() ? "" : first->name.substr(0, first->name.rfind('.'));
}

void Misfits::require_none(const std::string& file, std::string_view advice) const {
  constexpr size_t kMaxListed = 6;
  std::string text;
  const auto list = [&](const std::vector<std::string>& lines, std::string_view ending) {
    for (size_t i = 0; i < std::min(lines.size(), kMaxListed); ++i)
      text += fmt::format("\n  {}{}", lines[i], ending);
    if (lines.size() > kMaxListed) text += fmt::format(", and {} more", lines.size() - kMaxListed);
  };
  list(reshaped, "");
  list(missing, " is missing");
  list(foreign, " is in the file but not in the model");
  require(text.empty(), "{} does not fit the model{}:{}", file, advice, text);
}

void store_tensors(io::TensorFile& file, std::string_view prefix, const ParameterLayout& layout,
                   std::span<const float> flat, Role first_role) {
  for (const Parameter& parameter : layout.parameters()) {
    if (parameter.role < first_role || parameter.offset >= std::ssize(flat)) continue;
    io::StoredTensor tensor{stored_shape(parameter), std::vector<float>(parameter.count())};
    for_elements(parameter, parameter.pixels,
                 [&](int64_t in_flat, int64_t in_tensor) { tensor.values[in_tensor] = flat[in_flat]; });
    file.tensors[std::string(prefix) + parameter.name] = std::move(tensor);
  }
}

void load_tensor(const io::TensorFile& file, const io::StoredTensor& tensor, const std::string& name,
                 const Parameter& parameter, std::span<float> flat, Misfits& misfits) {
  if (tensor.shape == stored_shape(parameter)) {
    for_elements(parameter, stored_pixels(file, parameter),
                 [&](int64_t in_flat, int64_t in_tensor) { flat[in_flat] = tensor.values[in_tensor]; });
  } else {
    misfits.reshaped.push_back(fmt::format("{} is {} in the file and {} in the model", name,
                                           to_string(tensor.shape), to_string(stored_shape(parameter))));
  }
}

Misfits load_tensors(const io::TensorFile& file, std::string_view prefix, const ParameterLayout& layout,
                     std::span<float> flat, Role first_role) {
  Misfits misfits;
  for (const Parameter& parameter : layout.parameters()) {
    if (parameter.role < first_role) continue;
    const std::string name = std::string(prefix) + parameter.name;
    if (const auto found = file.tensors.find(name); found != file.tensors.end()) {
      load_tensor(file, found->second, name, parameter, flat, misfits);
    } else {
      misfits.missing.push_back(name);
    }
  }
  return misfits;
}

}  // namespace kiln::train
