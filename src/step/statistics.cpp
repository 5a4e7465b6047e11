#include "step/statistics.h"

#include <cmath>

namespace kiln {

StatisticsRetake::StatisticsRetake(const CompiledStep& step, Program program)
    : state_(step.state()), plan_(step.inference_plan(std::move(program), state_.evaluated())) {}

void StatisticsRetake::run(int batches, const std::function<std::vector<const void*>()>& next,
                           Cluster& cluster) {
  state_.update_evaluated();
  std::vector<double> sums(plan_->program().outputs[0].bytes / sizeof(float));
  const bool has_statistics = std::ssize(sums) > ParameterLayout::kReportSlots;
  if (batches == 0 || !has_statistics) return;
  for (int batch = 0; batch < batches; ++batch) {
    const StepControl control{
        .noise = {.batch = static_cast<uint32_t>(batch), .rank = static_cast<uint32_t>(cluster.rank())}};
    std::vector<const void*> inputs = next();
    inputs.push_back(&control);
    plan_->submit(inputs);
    plan_->collect();
    std::ranges::transform(sums, plan_->output<float>(0), sums.begin(), std::plus());
  }
  cluster.sum(sums);
  std::vector<float> weights = state_.evaluated().download();
  for (size_t i = 0; i < sums.size(); ++i) {
    if (std::isfinite(sums[i] / batches))
      weights[i] = static_cast<float>(sums[i] / (batches * cluster.size()));
  }
  state_.evaluated().upload(weights);
}

}  // namespace kiln
