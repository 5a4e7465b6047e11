#pragma once

#include <deque>

#include "step/statistics.h"
#include "step/stepper.h"
#include "train/evaluator.h"
#include "train/input_watch.h"
#include "train/progress_bar.h"
#include "train/start.h"
#include "train/step_log.h"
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
    const StepOptions& step;
    const TrainingPrograms& programs;
    report::Facts facts;
    const std::optional<Program>& outputs;     ///< Of a validation batch, if the run has any.
    const std::optional<Program>& statistics;  ///< If the rule evaluates other weights than it trains.
    CompiledStep& compiled;
    RunFolder* folder;  ///< Null except on rank 0.
    const StopRequest& stop;
  };

  Trainer(const Parts& parts, StartingPoint start);

  void run();

 private:
  /// Of an epoch. Empty if it was not validated.
  struct Validation {
    std::vector<LogRow> scores;  ///< Of the live weights, then of their EMA.
    int64_t bad_images = 0;
    bool is_finite = true;
    double seconds = 0;
    std::vector<Finding> findings = {};  ///< Behind the last of the scores.
  };

  int epoch() const { return static_cast<int>(progress_.history.size()); }

  /// These two return false if the run was asked to stop.
  bool train_epoch();
  bool finish_epoch();

  bool is_out_of_patience() const;
  bool is_finished() const { return epoch() >= options_.epochs || is_out_of_patience(); }
  void follow_scores();
  void grow();
  void open_folder(const Parts& parts);
  void submit_step();
  void collect();
  void drain();
  void count_time();
  void retake_statistics();
  std::optional<Validation> validate();
  std::optional<Evaluation> evaluate(Evaluator& evaluator, std::span<const float> weights);
  bool test_best();
  bool improves_on_best(const Validation& validation) const;
  bool recall_best(const Validation& validation);
  void write_best(const LogRow& row) const;
  void judge_epoch(Validation validation, const Tally& trained);
  LogRow log_row(const Validation& validation) const;
  void print_epoch(const Validation& validation) const;
  /// Why the weights are not fit to replace a checkpoint; null if they are. Fetches them for `save`.
  const char* examine(bool at_epoch_end);
  void save(RunFolder::Standing standing);
  void save_midway();
  [[noreturn]] void fail_as_diverged(const char* symptom);

  const TrainOptions& options_;
  const Task& task_;
  Goal goal_;
  std::vector<Term> terms_;
  const data::Source& training_images_;
  const data::Source* validation_images_;
  const data::Source* test_images_;
  const Execution& execution_;
  Cluster& cluster_;
  const ParameterLayout& layout_;
  TrainingState& state_;
  const StepOptions& step_options_;
  CompiledStep& full_step_;
  ImageSize size_ = options_.description.preprocessing.size;  ///< Of the training images now.
  std::unique_ptr<CompiledStep> smaller_step_;
  std::unique_ptr<Stepper> stepper_ = std::make_unique<Stepper>(full_step_);
  RunFolder* folder_;
  const StopRequest& stop_;

  Progress progress_;
  std::optional<StoredBest> stored_best_;  ///< Until the first validation of a resumed run.
  std::optional<StoredBest> to_test_;
  uint64_t scored_on_;
  bool has_sound_epoch_;  ///< Or a checkpoint that came from elsewhere.
  Snapshot examined_;
  int64_t steps_per_epoch_;
  Schedule schedule_;
  ProgressBar bar_;

  data::Loader loader_;
  bool loader_started_ = false;
  std::deque<data::Batch> in_flight_;
  double own_bad_images_ = 0;  ///< Not yet added to the other ranks'.
  std::vector<double> short_schedules_ = options_.update.short_schedules();
  std::optional<StatisticsRetake> retake_;
  std::optional<data::Loader> retake_loader_;
  std::optional<Evaluator> evaluator_;
  std::vector<std::unique_ptr<Plan>> scorers_;  ///< Of the live weights, then of their EMA.

  std::optional<Monitor> monitor_;
  std::optional<StepLog> step_log_;

  int64_t reported_steps_;
  kernels::UpdateState update_;  ///< As of the latest report.
  bool stop_requested_ = false;
  bool save_requested_ = false;
  Stopwatch since_counted_;
  Stopwatch since_saved_;
  double input_seconds_counted_ = 0;
  InputWatch input_watch_;
  uint32_t weights_checksum_ = 0;
};

}  // namespace kiln::train
