#include "train/evaluator.h"

#include <deque>

namespace kiln::train {
namespace {

data::LoaderOptions in_evaluation(data::LoaderOptions options) {
  options.mode = data::Mode::evaluation;
  return options;
}

Evaluation sum_over_ranks(Cluster& cluster, const Evaluation& own) {
  std::array sums{own.tally.images, own.tally.loss, own.tally.top1, own.tally.top5,
                  static_cast<double>(own.bad_images)};
  cluster.sum(sums);
  return {{sums[0], sums[1], sums[2], sums[3]}, static_cast<int64_t>(sums[4])};
}

}  // namespace

data::LoaderOptions for_execution(data::LoaderOptions options, const Execution& execution) {
  options.rank = execution.cluster.rank();
  options.ranks = execution.cluster.size();
  options.allocate = [&device = *execution.device](size_t bytes) {
    return device.allocate(bytes, Memory::pinned);
  };
  return options;
}

Evaluator::Evaluator(const data::Source& source, data::LoaderOptions options, const Execution& execution)
    : cluster_(execution.cluster),
      batch_size_(options.batch_size),
      most_batches_(kernels::ceil_div(source.size(), int64_t{batch_size_} * cluster_.size())),
      loader_(source, for_execution(in_evaluation(std::move(options)), execution)) {}

bool Evaluator::any_rank_stops(const std::function<bool()>& stop) {
  std::array votes{stop() ? 1.0 : 0.0};
  cluster_.sum(votes);
  return votes[0] > 0;
}

std::optional<std::vector<Evaluation>> Evaluator::run(std::span<const std::unique_ptr<Plan>> plans,
                                                      const std::function<bool()>& stop) {
  constexpr int64_t kBatchesBetweenVotes = 4;
  std::vector<Evaluation> results(plans.size());
  std::deque<data::Batch> in_flight;
  const auto collect = [&] {
    for (size_t i = 0; i < plans.size(); ++i) {
      plans[i]->collect();
      const auto score = [&](size_t output) { return double{plans[i]->output<float>(output)[0]}; };
      results[i].tally +=
          {static_cast<double>(in_flight.front().count()), score(0) * batch_size_, score(1), score(2)};
      results[i].bad_images += in_flight.front().bad;
    }
    in_flight.pop_front();
  };

  loader_.start();
  bool stopped = false;
  for (int64_t batch = 0; batch < most_batches_ && !stopped; ++batch) {
    if (batch < loader_.steps_per_epoch()) {
      if (in_flight.size() == Plan::kMaxInFlight) collect();
      const auto inputs = inputs_of(in_flight.emplace_back(loader_.next()));
      for (const std::unique_ptr<Plan>& plan : plans) plan->submit(std::span(inputs).first(2));
    }
    stopped = stop && (batch + 1) % kBatchesBetweenVotes == 0 && any_rank_stops(stop);
  }
  while (!in_flight.empty()) collect();
  if (stopped) return std::nullopt;
  for (Evaluation& result : results) result = sum_over_ranks(cluster_, result);
  return results;
}

}  // namespace kiln::train
