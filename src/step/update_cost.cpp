#include "step/update_cost.h"

namespace kiln {
namespace {

// A rule's launch spans other rules' tensors in the flat buffers, and passes over them.
double bytes_touched(const KernelCall& call, const Span& span) {
  const kernels::RuleOperands* rule = call.as<kernels::Update>();
  if (rule == nullptr) rule = call.as<kernels::MeasureChunks>();
  if (rule == nullptr) rule = call.as<kernels::PrepareMatrices>();
  constexpr std::array kFlat{Region::weights,        Region::half_weights, Region::gradients,
                             Region::half_gradients, Region::moments,      Region::average};
  const bool is_shared = rule != nullptr && std::ranges::count(kFlat, span.region) > 0;
  return static_cast<double>(span.bytes) * (is_shared ? rule->own_share : 1);
}

}  // namespace

std::string UpdateCost::description() const {
  return fmt::format("{} launches, {:.1f} bytes moved and {:.0f} of state a parameter{}{}", launches,
                     bytes_moved, state_bytes, flops > 0 ? fmt::format("; {:.3g} GFLOP", 1e-9 * flops) : "",
                     refreshes);
}

UpdateCost update_cost(const Program& step, const ParameterLayout& layout, const UpdateOptions& options) {
  const auto elements = static_cast<double>(layout.size());
  const size_t state = step.extent(Region::moments) + step.extent(Region::rule_state);
  UpdateCost cost{.state_bytes = static_cast<double>(state) / elements};
  for (const Instruction& launch : step.instructions) {
    if (launch.layer != kUpdateLayer) continue;
    ++cost.launches;
    cost.flops += launch.call.flops();
    for (const Instruction::Operand& operand : launch.operands) {
      double passes = operand.access == Access::update ? 2 : 1;
      if (operand.span.region == Region::average) passes /= options.average_interval;
      cost.bytes_moved += passes * bytes_touched(launch.call, operand.span) / elements;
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
