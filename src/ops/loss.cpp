#include "ops/loss.h"

namespace kiln::ops {

Loss Loss::with_gradients(Tensor of_loss, Tensor of_input) const {
  Loss both = *this;
  both.launch.operands.push_back({d_loss_field, both.d_loss = of_loss, Access::read});
  both.launch.operands.push_back({d_input_field, both.d_input = of_input, Access::write});
  return both;
}

void Loss::gradient(Gradients& gradients) const {
  for (const Tensor result : reported_only)
    loss.graph().check(!gradients.of(result), "of {}'s results, only the loss has a gradient", name());
  const Tensor of_loss = gradients.of(loss);
  if (!of_loss) return;
  Loss again = *this;
  again.repeats = loss;
  for (LaunchNode::Operand& operand : again.launch.operands) {
    if (operand.access == Access::write) operand.tensor = like(operand.tensor);
  }
  gradients.add(input, record(again.with_gradients(of_loss, like(input))).d_input);
}

}  // namespace kiln::ops
