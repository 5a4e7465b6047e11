#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kiln::train {

/// Epochs may be fractions, and count from the start of the run, warm-up included.
struct ScheduleOptions {
  std::string kind = "cosine";  ///< One of `schedule_kinds`.
  std::optional<double> lr;     ///< The peak, used as given,
  double lr_base = 0.1;         ///< or else this, scaled by the global batch
  int lr_base_size = 256;       ///< over this,
  bool scales_by_root = false;  ///< or by the square root of that ratio.

  bool lr_per_rank = false;  ///< Whether `lr` and `min_lr` are multiplied by the number of ranks.

  double warmup_epochs = 0;
  std::optional<double> warmup_lr;  ///< Where the warm-up starts. By default that is 0,
  bool warmup_per_rank = false;     ///< or with this, one batch's share of the peak.
  /// Whether the schedule's epochs count from the end of the warm-up. The run's still include it.
  bool warmup_prefix = false;
  bool cosine_after_warmup = false;  ///< The same, for "cosine" alone.

  double min_lr = 0;         ///< Where a cosine, a line or a polynomial ends.
  double cycle_epochs = 10;  ///< Of the first cosine, when it restarts.
  double cycle_mul = 2;      ///< Each restart multiplies the length by this,
  double cycle_decay = 1;    ///< and the peak by this.

  double decay_epochs = 30;        ///< Between the stairs of "step"; the length of "linear_tail".
  std::vector<double> milestones;  ///< Of "multistep".
  double power = 2;                ///< Of "poly".
  double decay_rate = 0.1;         ///< The factor at each stair or milestone.
  int plateau_epochs = 10;         ///< "plateau" falls once more epochs than these have brought no gain.

  int cooldown_epochs = 0;  ///< The last of the run, which follow the schedule's end at `min_lr`.
  /// The shares of the schedule from which, and up to which, each epoch's rate is changed at random.
  std::vector<double> noise;
  double noise_limit = 0.67;  ///< On that change, which is normal, as a share of the rate.
  uint64_t seed = 0;
};

std::vector<std::string> schedule_kinds();

struct RunShape {
  int epochs;
  int64_t steps_per_epoch;
  int global_batch;
  int batches_per_step = 1;  ///< Ranks times accumulation.
};

/// The learning rate as a function of the step and the log alone, so a resumed run needs no state for it.
class Schedule {
 public:
  /// Throws an Error that names the flag if the options make no schedule.
  Schedule(ScheduleOptions options, const RunShape& run);

  double operator()(int64_t step) const;
  /// Tells "plateau" each finished epoch's score; NaN for one that was not validated. It forgets its
  /// best score at each epoch of `rescored_at`.
  void follow(std::span<const double> scores, std::span<const int> rescored_at, bool higher_is_better);
  /// The same course, run in so many epochs, and then 0.
  double shortened(int64_t step, double epochs) const;

 private:
  double after(double done) const;
  double noise_in(int64_t epoch) const;
  double cosine(double peak, double part_done) const;
  double cosine_with_restarts(double steps_done) const;

  ScheduleOptions options_;
  double peak_;
  double first_;
  double plateau_ = peak_;
  double steps_per_epoch_;
  int epochs_;
};

}  // namespace kiln::train
