#include "graph/parameters.h"

#include <algorithm>

#include "base/checksum.h"
#include "kernels/update.h"
#include "kiln/random.h"

namespace kiln {
namespace {

float draw(const Init& init, Random& random) {
  if (init.kind == Init::Kind::normal) return static_cast<float>(init.scale * random.normal());
  if (init.kind == Init::Kind::uniform) return static_cast<float>(random.uniform(-init.scale, init.scale));
  return static_cast<float>(init.scale);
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
    std::generate_n(values.begin() + parameter.offset, parameter.count(),
                    [&] { return draw(parameter.init, random); });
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
