#include <algorithm>

#include "base/half.h"
#include "kiln/custom_op.h"
#include "ops/internal.h"

namespace kiln {
namespace {

struct CustomOp {
  CustomKernel kernel;
  Tensors operands;
  Tensor y;

  std::string name() const { return kernel.name(); }
  Tensors inputs() const { return operands; }
  Tensors outputs() const { return {y}; }

  void lower() const {
    const auto call = emit(y.graph(), kernel);
    for (size_t i = 0; i < operands.size(); ++i) {
      call->inputs[i] = {nullptr, elements(operands[i].shape()), operands[i].dtype()};
      const size_t field = offsetof(CustomKernel, inputs) + i * sizeof(Input) + offsetof(Input, data);
      call.node().operands.push_back({field, operands[i], Access::read});
    }
    call->result = {nullptr, elements(y.shape()), y.dtype()};
    call.node().operands.push_back(
        {offsetof(CustomKernel, result) + offsetof(Output, data), y, Access::write});
  }
};

struct CustomOpWithGradient : CustomOp {
  Tensors sources;
  GradientRule rule;

  // A source that the kernel does not read counts too, or a fusion could take it out of the gradient's way.
  Tensors inputs() const {
    Tensors all = operands;
    std::ranges::copy_if(sources, std::back_inserter(all),
                         [&](Tensor source) { return std::ranges::count(operands, source) == 0; });
    return all;
  }

  void gradient(Gradients& gradients) const {
    const Tensors terms = rule(gradients.of(y));
    y.graph().check(terms.size() == sources.size(),
                    "the gradient rule of {} returned {} tensors for {} inputs", name(), terms.size(),
                    sources.size());
    for (size_t i = 0; i < sources.size(); ++i) {
      if (terms[i]) gradients.add(sources[i], terms[i]);
    }
  }
};

}  // namespace

float widen_fp16(uint16_t bits) { return from_fp16(bits); }

Tensor detail::emit_custom(const CustomKernel& kernel, const ResultType& type,
                           std::span<const Tensor> inputs) {
  for (const Tensor input : inputs) require(bool(input), "{} was given no tensor", kernel.name());
  Graph& graph = inputs[0].graph();
  const Tensor result = graph.temporary({type.dtype.value_or(inputs[0].dtype()), type.shape});
  graph.check(std::ranges::count(kPrecisions, result.dtype()) > 0,
              "the result of {} must be fp32, bf16 or fp16, not {}", kernel.name(), name_of(result.dtype()));
  return record(CustomOp{kernel, {inputs.begin(), inputs.end()}, result}).y;
}

Tensor with_gradient(Tensor y, const std::vector<Tensor>& inputs, const GradientRule& rule) {
  require(bool(y), "with_gradient was given no tensor");
  Graph& graph = y.graph();
  const OpNode* node = graph.ops().producer(y);
  const CustomOp* plain = nullptr;
  if (node != nullptr) plain = node->has_gradient() ? node->as<CustomOpWithGradient>() : node->as<CustomOp>();
  graph.check(plain != nullptr, "with_gradient takes the result of a custom_op");
  const OpNode replacement(CustomOpWithGradient{*plain, inputs, rule}, node->layer());
  const OpNode* resume = graph.ops().insert_before(node);
  graph.ops().erase(*node);
  graph.ops().insert(replacement);
  graph.ops().insert_before(resume);
  return y;
}

}  // namespace kiln
