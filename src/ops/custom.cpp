#include <algorithm>

#include "base/half.h"
#include "kiln/custom_op.h"
#include "ops/internal.h"

namespace kiln {

float widen_fp16(uint16_t bits) { return from_fp16(bits); }

Tensor detail::emit_custom(const CustomKernel& kernel, const ResultType& type,
                           std::span<const Tensor> inputs) {
  for (const Tensor input : inputs) require(bool(input), "{} was given no tensor", kernel.name());
  Graph& graph = inputs[0].graph();
  const Tensor result = graph.temporary({type.dtype.value_or(inputs[0].dtype()), type.shape});
  graph.check(std::ranges::count(kPrecisions, result.dtype()) > 0,
              "the result of {} must be fp32, bf16 or fp16, not {}", kernel.name(), name_of(result.dtype()));

  const auto call = emit(graph, kernel);
  std::vector<Node::Operand>& operands = call.node().operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    call->inputs[i] = {nullptr, elements(inputs[i].shape()), inputs[i].dtype()};
    operands.push_back({offsetof(CustomKernel, inputs) + i * sizeof(Input) + offsetof(Input, data), inputs[i],
                        Access::read});
  }
  call->result = {nullptr, elements(type.shape), result.dtype()};
  operands.push_back({offsetof(CustomKernel, result) + offsetof(Output, data), result, Access::write});
  return result;
}

Tensor with_gradient(Tensor y, const std::vector<Tensor>& inputs, const GradientRule& rule) {
  require(bool(y), "with_gradient was given no tensor");
  Graph& graph = y.graph();
  const auto node = std::find_if(graph.nodes().rbegin(), graph.nodes().rend(), [&](Node& candidate) {
    return Call<CustomKernel>::match(candidate) && candidate.operands.back().tensor == y;
  });
  graph.check(node != graph.nodes().rend(), "with_gradient takes the result of a custom_op");
  node->backward = [=](Node& self, Gradients& gradients) {
    const std::vector<Tensor> terms = rule(gradients.of(y));
    y.graph().check(terms.size() == inputs.size(),
                    "the gradient rule of {} returned {} tensors for {} inputs", self.call.name(),
                    terms.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (terms[i]) gradients.add(inputs[i], terms[i]);
    }
  };
  return y;
}

}  // namespace kiln
