#pragma once

#include "base/stopwatch.h"
#include "train/monitor.h"

namespace kiln::train {

/// Tells a Monitor of every so many steps. It works from the reports that the trainer collects anyway, so
/// the host waits for nothing more.
class StepLog {
 public:
  StepLog(const TrainOptions& options, Monitor& monitor, HistogramPlan histograms,
          std::optional<TensorFiguresPlan> tensors, std::vector<Term> terms, const data::Loader& loader);

  /// Steps count from 1 here.
  void submitted(int64_t step);
  /// `tally` is empty if the loss was not finite.
  void collected(int64_t step, const Tally& tally, const kernels::UpdateState& update, double lr);
  /// Leaves the time since the last step, which went to validating or saving, out of the rates.
  void resume_clock() { since_step_.lap(); }

 private:
  static bool is_due(int64_t step, int64_t interval) {
    return interval > 0 && (step == 1 || step % interval == 0);
  }

  bool measures_tensors(int64_t step) const {
    return is_due(step, options_.tensor_interval) || is_due(step + 1, options_.tensor_interval);
  }

  const TrainOptions& options_;
  Monitor& monitor_;
  HistogramPlan histograms_;
  std::optional<TensorFiguresPlan> tensors_;
  std::vector<Term> terms_;
  const data::Loader& loader_;
  Stopwatch since_step_;

  // Since the last step that was logged.
  Tally tally_;
  double seconds_ = 0;
  double input_seconds_before_ = 0;
};

}  // namespace kiln::train
