#include "graph/graph.h"

#include <algorithm>

#include "kernels/noise.h"

namespace kiln {

const Shape& Tensor::shape() const { return graph_->value(*this).type.shape; }
DType Tensor::dtype() const { return graph_->value(*this).type.dtype; }

Scope Scope::operator/(std::string_view name) const {
  return Scope(*graph_, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", name));
}

Tensor Scope::parameter(std::string_view name, const Shape& shape, Role role, Init init) const {
  enter();
  return graph_->parameter({(*this / name).path_, shape, role, init});
}

void Scope::enter() const { graph_->set_layer(path_); }
void Scope::offer_bn_epsilon(float epsilon) const {
  graph_->options().bn_epsilon = graph_->options().bn_epsilon.value_or(epsilon);
}

bool Scope::training() const { return graph_->options().training; }

Tensor Graph::temporary(TensorType type) {
  check(std::ranges::all_of(type.shape, [](int64_t extent) { return extent > 0; }),
        "a tensor of shape {} is empty; is the image too small for this model?", to_string(type.shape));
  values_.push_back({std::move(type)});
  return {*this, static_cast<int>(values_.size()) - 1};
}

Tensor Graph::at(Region region, size_t offset, TensorType type) {
  const size_t bytes = type.bytes();
  const Tensor tensor = temporary(std::move(type));
  value(tensor).home = Span{region, offset, bytes};
  return tensor;
}

Tensor Graph::input(TensorType type) {
  const Tensor tensor = inputs_.emplace_back(at(Region::inputs, input_bytes_, std::move(type)));
  input_bytes_ = align_up(value(tensor).home->end());
  return tensor;
}

void Graph::add_input_check(Tensor tensor, std::function<void(const void*)> check) {
  const auto input = std::ranges::find(inputs_, tensor);
  if (input != inputs_.end())
    input_checks_.push_back({static_cast<size_t>(input - inputs_.begin()), std::move(check)});
}

void Graph::output(Tensor tensor) {
  Value& result = value(outputs_.emplace_back(tensor));
  if (result.home) return;
  result.home = Span{Region::outputs, output_bytes_, result.type.bytes()};
  output_bytes_ = align_up(result.home->end());
}

Tensor Graph::constant(TensorType type, std::span<const std::byte> content) {
  const size_t offset = align_up(constants_.size());
  constants_.resize(offset + content.size());
  std::ranges::copy(content, constants_.data() + offset);
  return at(Region::constants, offset, std::move(type));
}

Tensor Graph::noise_key() {
  if (!noise_key_) noise_key_ = temporary(records<kernels::NoiseKey>(1));
  return noise_key_;
}

Tensor Graph::parameter(const ParameterSpec& spec) {
  for (const TracedParameter& known : parameters_) {
    if (known.spec.name != spec.name) continue;
    check(known.spec.shape == spec.shape && known.spec.role == spec.role,
          "parameter {} was declared as {}, and is now asked for as {}", spec.name,
          to_string(known.spec.shape), to_string(spec.shape));
    return known.tensor;
  }
  const Tensor tensor = temporary({spec.role == Role::weight ? options_.precision : DType::fp32, spec.shape});
  parameters_.push_back({spec, tensor, options_.frozen && options_.frozen(spec.name), {}});
  return tensor;
}

TracedParameter* Graph::find_parameter(Tensor tensor) {
  const auto found = std::ranges::find(parameters_, tensor, &TracedParameter::tensor);
  return found == parameters_.end() ? nullptr : &*found;
}

Tensors LaunchNode::inputs() const {
  Tensors tensors;
  for (const Operand& operand : operands) {
    if (operand.access != Access::write) tensors.push_back(operand.tensor);
  }
  return tensors;
}

Tensors LaunchNode::outputs() const {
  Tensors tensors;
  for (const Operand& operand : operands) {
    if (operand.access != Access::read) tensors.push_back(operand.tensor);
  }
  return tensors;
}

}  // namespace kiln
