#include "train/evaluator.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>

#include "task/batches.h"
#include "train/packing.h"

namespace kiln::train {
namespace {

data::LoaderOptions in_evaluation(data::LoaderOptions options, const Task& task) {
  options.preprocessing.size = task.setup().validation_size();
  options.mode = data::Mode::evaluation;
  options.resident = {};
  return options;
}

// The ranks hold runs of the images, in order.
Evaluation over_ranks(Cluster& cluster, const Evaluation& own) {
  std::array sums{static_cast<double>(own.bad_images), own.is_finite ? 0.0 : 1.0};
  cluster.sum(sums);
  Evaluation all{.bad_images = static_cast<int64_t>(sums[0]), .is_finite = sums[1] == 0};
  std::string packed;
  for (const Finding& finding : own.findings) pack(finding, packed);
  for (const std::string& bytes : cluster.gather(packed)) {
    for (std::string_view rest = bytes; !rest.empty();) unpack(rest, all.findings.emplace_back());
  }
  return all;
}

}  // namespace

data::LoaderOptions for_execution(data::LoaderOptions options, const Task& task, const Execution& execution) {
  options.rank = execution.cluster.rank();
  options.ranks = execution.cluster.size();
  options.allocate = [&device = *execution.device](size_t bytes) {
    return device.allocate(bytes, Memory::pinned);
  };
  return for_task(std::move(options), task);
}

std::vector<std::span<const float>> outputs_of_sample(const Plan& plan, int sample, int batch_size) {
  std::vector<std::span<const float>> outputs(plan.program().outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const size_t length = plan.output<float>(i).size() / batch_size;
    outputs[i] = plan.output<float>(i).subspan(sample * length, length);
  }
  return outputs;
}

Evaluator::Evaluator(const Task& task, const data::Source& source, data::LoaderOptions options,
                     const Execution& execution)
    : task_(task),
      cluster_(execution.cluster),
      batch_size_(options.batch_size),
      most_batches_(kernels::ceil_div(source.size(), int64_t{batch_size_} * cluster_.size())),
      loader_(source, for_execution(in_evaluation(std::move(options), task), task, execution)) {}

bool Evaluator::any_rank_stops(const std::function<bool()>& stop) {
  std::array votes{stop() ? 1.0 : 0.0};
  cluster_.sum(votes);
  return votes[0] > 0;
}

void Evaluator::interpret(const Plan& plan, const data::Batch& batch, Evaluation& result) const {
  for (int sample = 0; sample < batch.count(); ++sample) {
    Finding& finding = result.findings.emplace_back();
    if (batch.was_bad[sample] != 0) continue;
    const std::vector<std::span<const float>> outputs = outputs_of_sample(plan, sample, batch_size_);
    for (const std::span<const float> output : outputs)
      result.is_finite &= std::ranges::all_of(output, [](float value) { return std::isfinite(value); });
    finding = task_.interpret(outputs, batch.samples[sample]);
  }
  result.bad_images += batch.bad;
}

std::optional<std::vector<Evaluation>> Evaluator::run(std::span<const std::unique_ptr<Plan>> plans,
                                                      const std::function<bool()>& stop) {
  constexpr int64_t kBatchesBetweenVotes = 4;
  std::vector<Evaluation> results(plans.size());
  std::deque<data::Batch> in_flight;
  const auto collect = [&] {
    for (size_t i = 0; i < plans.size(); ++i) {
      plans[i]->collect();
      interpret(*plans[i], in_flight.front(), results[i]);
    }
    in_flight.pop_front();
  };

  loader_.start();
  bool stopped = false;
  for (int64_t batch = 0; batch < most_batches_ && !stopped; ++batch) {
    if (batch < loader_.steps_per_epoch()) {
      if (in_flight.size() == Plan::kMaxInFlight) collect();
      const auto images = in_flight.emplace_back(loader_.next()).buffer->addresses().first(1);
      for (const std::unique_ptr<Plan>& plan : plans) plan->submit(images);
    }
    stopped = stop && (batch + 1) % kBatchesBetweenVotes == 0 && any_rank_stops(stop);
  }
  while (!in_flight.empty()) collect();
  if (stopped) return std::nullopt;
  for (Evaluation& result : results) result = over_ranks(cluster_, result);
  return results;
}

}  // namespace kiln::train
