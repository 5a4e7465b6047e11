#pragma once

#include "data/loader.h"
#include "kiln/task.h"
#include "runtime/plan.h"
#include "step/execution.h"

namespace kiln::train {

/// What one set of weights made of a source.
struct Evaluation {
  std::vector<Finding> findings;  ///< One for each image, in order.
  int64_t bad_images = 0;
  bool is_finite = true;  ///< Whether every output was.
};

/// `options`, for this task and rank, and with batches in the device's pinned memory.
data::LoaderOptions for_execution(data::LoaderOptions options, const Task& task, const Execution& execution);

/// One sample's part of each output that `plan` has last collected.
std::vector<std::span<const float>> outputs_of_sample(const Plan& plan, int sample, int batch_size);

/// Shows each image of a source to a model exactly once, across the ranks, at the task's validation size.
class Evaluator {
 public:
  Evaluator(const Task& task, const data::Source& source, data::LoaderOptions options,
            const Execution& execution);

  /// One pass over the images serves all `plans`, which are compiled from `outputs_of` the task. Every rank
  /// gets the same results; or nothing, at the same batch, if `stop` was true on any of them.
  std::optional<std::vector<Evaluation>> run(std::span<const std::unique_ptr<Plan>> plans,
                                             const std::function<bool()>& stop = nullptr);

 private:
  void interpret(const Plan& plan, const data::Batch& batch, Evaluation& result) const;
  bool any_rank_stops(const std::function<bool()>& stop);

  const Task& task_;
  Cluster& cluster_;
  int batch_size_;
  int64_t most_batches_;  ///< That any rank has.
  data::Loader loader_;
};

}  // namespace kiln::train
