#include "step/update_cost.h"

namespace kiln {

std::string UpdateCost::description() const {
  return fmt::format("{} launches, {:.1f} bytes moved and {:.0f} of state a parameter{}{}", launches,
                     bytes_moved, state_bytes, flops > 0 ? fmt::format("; {:.3g} GFLOP", 1e-9 * flops) : "",
                     refreshes);
}

UpdateCost update_cost(const Program& step, const ParameterLayout& layout, const UpdateOptions& options) {
  const auto each = [&](size_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(layout.size());
  };
  UpdateCost cost{.state_bytes = each(step.extent(Region::moments) + step.extent(Region::rule_state))};
  for (const Instruction& launch : step.instructions) {
    if (launch.layer != kUpdateLayer) continue;
    ++cost.launches;
    cost.flops += launch.call.flops();
    cost.bytes_moved += each(launch.bytes());
    for (const Instruction::Operand& operand : launch.operands) {
      if (operand.span.region == Region::average)
        cost.bytes_moved -= 2 * each(operand.span.bytes) * (1 - 1.0 / options.average_interval);
    }
  }
  return cost;
}

UpdateCost update_cost(const TrainingPrograms& programs, const UpdateOptions& options) {
  UpdateCost cost = update_cost(programs.update, programs.layout, options);
  for (const auto& [interval, program] : programs.refreshes) {
    const UpdateCost more = update_cost(program, programs.layout, options);
    cost.refreshes +=
        fmt::format("; once in {} updates, {} launches, {:.1f} bytes a parameter and {:.3g} GFLOP more",
                    interval, more.launches, more.bytes_moved, 1e-9 * more.flops);
  }
  return cost;
}

}  // namespace kiln
