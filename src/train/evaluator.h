#pragma once

#include "data/loader.h"
#include "engine/execution.h"
#include "runtime/plan.h"
#include "train/progress.h"

namespace kiln::train {

struct Evaluation {
  Tally tally;  ///< Bad images count among its images, as wrong.
  int64_t bad_images = 0;

  /// Over the images that could be read.
  double mean_loss() const { return tally.loss / (tally.images - static_cast<double>(bad_images)); }
};

/// `options`, for this rank and with batches in the device's pinned memory.
data::LoaderOptions for_execution(data::LoaderOptions options, const Execution& execution);

/// The addresses that a Classifier's plans take, in their order.
inline std::array<const void*, 3> inputs_of(const data::Batch& batch) {
  return {batch.pixels.data(), batch.targets.data(), batch.mixes.data()};
}

/// Scores each image of a source exactly once, across the ranks.
class Evaluator {
 public:
  Evaluator(const data::Source& source, data::LoaderOptions options, const Execution& execution);

  /// One pass over the images serves all `plans`, which are compiled from Classifier::scores. Every rank gets
  /// the same results; or nothing, at the same batch, if `stop` was true on any of them.
  std::optional<std::vector<Evaluation>> run(std::span<const std::unique_ptr<Plan>> plans,
                                             const std::function<bool()>& stop = nullptr);

 private:
  bool any_rank_stops(const std::function<bool()>& stop);

  Cluster& cluster_;
  int batch_size_;
  int64_t most_batches_;  ///< That any rank has.
  data::Loader loader_;
};

}  // namespace kiln::train
