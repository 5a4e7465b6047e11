#include "graph/parameters.h"

#include <algorithm>

#include "base/checksum.h"
#include "kernels/update.h"
#include "kiln/random.h"

namespace kiln {
namespace {

float draw(const Parameter& parameter, int64_t element, Random& random) {
  const auto [kind, scale] = parameter.init;
  if (kind == Init::Kind::constant) return static_cast<float>(scale);
  if (kind == Init::Kind::normal) return static_cast<float>(scale * random.normal());
  const Shape& shape = parameter.shape;
  const int64_t patch = shape.empty() ? 1 : parameter.count() / shape[0];
  if (kind == Init::Kind::whitening) return static_cast<float>(random.normal() / std::sqrt(patch));
  if (kind == Init::Kind::identity && shape.size() >= 2 && element / patch < shape.back()) {
    const int64_t centre = shape.size() == 4 ? shape[1] / 2 * shape[2] + shape[2] / 2 : 0;
    return element % patch == centre * shape.back() + element / patch ? 1 : 0;
  }
  return static_cast<float>(random.uniform(-scale, scale));
}

}  // namespace

ParameterLayout::ParameterLayout(Graph& traced) {
  for (const TracedParameter& parameter : traced.parameters()) parameters_.push_back({parameter.spec, 0});
  std::ranges::stable_sort(parameters_, {}, &Parameter::role);
  for (Parameter& parameter : parameters_) {
    parameter.offset = size_;
    size_ += static_cast<int64_t>(align_up(parameter.count(), kernels::kChunkSize));
  }
}

const Parameter& ParameterLayout::at(const std::string& name) const {
  const auto found = std::ranges::find(parameters_, name, &Parameter::name);
  require(found != parameters_.end(), "the model has no parameter {}", name);
  return *found;
}

int64_t ParameterLayout::begin(Role role) const {
  const auto first = std::ranges::lower_bound(parameters_, role, {}, &Parameter::role);
  return first == parameters_.end() ? size_ : first->offset;
}

int64_t ParameterLayout::trainable_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_)
    count += parameter.role == Role::statistic ? 0 : parameter.count();
  return count;
}

std::vector<float> ParameterLayout::initial_values(uint64_t seed) const {
  std::vector<float> values(size_);
  for (const Parameter& parameter : parameters_) {
    Random random(seed, RandomUse::weights, checksum(std::as_bytes(std::span(parameter.name))));
    for (int64_t i = 0, count = parameter.count(); i < count; ++i)
      values[parameter.offset + i] = draw(parameter, i, random);
  }
  return values;
}

void ParameterLayout::bind(Graph& graph) const {
  for (const TracedParameter& traced : graph.parameters()) {
    const Parameter& parameter = at(traced.spec.name);
    require(parameter.shape == traced.spec.shape, "parameter {} is {} in one plan and {} in another",
            parameter.name, to_string(parameter.shape), to_string(traced.spec.shape));
    Value& value = graph.value(traced.tensor);
    const Region region = value.type.dtype == DType::fp32 ? Region::weights : Region::half_weights;
    value.home = Span{region, parameter.offset * size_of(value.type.dtype), value.type.bytes()};
  }
}

}  // namespace kiln
