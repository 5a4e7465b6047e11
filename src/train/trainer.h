#pragma once

#include <deque>

#include "engine/learner.h"
#include "train/evaluator.h"
#include "train/progress_bar.h"
#include "train/run_folder.h"
#include "train/train.h"

namespace kiln::train {

/// The loop over steps and epochs. Every decision that ranks must take together (to skip, to save, to stop)
/// is read from a step's report, which is the same on all of them.
class Trainer {
 public:
  struct Parts {
    const TrainOptions& options;
    const data::Dataset& dataset;
    const Execution& execution;
    const ParameterLayout& layout;
    const Program& scores;  ///< Of a validation batch.
    Learner& learner;
    RunFolder* folder;  ///< Null except on rank 0.
    const StopRequest& stop;
  };

  Trainer(const Parts& parts, Progress progress);

  void run();

 private:
  int epoch() const { return static_cast<int>(progress_.history.size()); }

  /// These two return false if the run was asked to stop.
  bool train_epoch();
  bool finish_epoch();

  void submit_step();
  void collect();
  void drain();
  void count_time();
  LogRow log_row(const std::vector<Evaluation>& evaluations) const;
  void print_epoch(const std::vector<Evaluation>& evaluations) const;
  void save(bool is_best = false);

  const TrainOptions& options_;
  Cluster& cluster_;
  const ParameterLayout& layout_;
  Learner& learner_;
  RunFolder* folder_;
  const StopRequest& stop_;

  Progress progress_;
  int64_t steps_per_epoch_;
  Schedule schedule_;
  ProgressBar bar_;

  data::Loader loader_;
  bool loader_started_ = false;
  std::deque<data::Batch> in_flight_;
  double own_bad_images_ = 0;  ///< Not yet added to the other ranks'.
  std::optional<Evaluator> evaluator_;
  std::vector<std::unique_ptr<Plan>> scorers_;  ///< Of the live weights, then of their EMA.

  kernels::UpdateState update_;  ///< As of the latest report.
  bool stop_requested_ = false;
  bool save_requested_ = false;
  Stopwatch since_counted_;
  Stopwatch since_saved_;
  double input_seconds_counted_ = 0;
  uint32_t weights_checksum_ = 0;
};

}  // namespace kiln::train
