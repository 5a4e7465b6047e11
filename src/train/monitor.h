#pragma once

#include "base/background.h"
#include "data/loader.h"
#include "report/events.h"
#include "report/html.h"
#include "step/histograms.h"
#include "step/tensor_figures.h"
#include "train/options.h"

namespace kiln::train {

/// Shows a run to people, in TensorBoard and in report.html. Only rank 0 has one. It is handed what the host
/// has anyway, and encodes and writes on a thread of its own.
class Monitor {
 public:
  /// `first_step` is the earliest that this process may log; what an earlier one logged from there on is
  /// void.
  Monitor(const TrainOptions& options, const Device& device, report::RunRecord record, int64_t first_step);

  void log_step(int64_t step, LogRow figures);
  void log_histograms(int64_t step, std::vector<NamedHistogram> histograms);
  void log_tensors(int64_t step, std::vector<TensorFigures> tensors);
  void log_samples(int64_t step, const data::Batch& batch);

  /// Keeps a validation's findings on `source` for the report. `source` must outlive this.
  void review(const data::Source& source, std::vector<Finding> findings);
  void log_epoch(LogRow row);

  /// Until the events so far are in their files, so that a checkpoint never gets ahead of them.
  void wait() { events_.wait(); }

 private:
  void write_epoch(const LogRow& row);

  const TrainOptions& options_;
  const Device& device_;
  report::EventFile train_;
  report::EventFile validation_;
  report::RunRecord record_;
  report::Html review_;
  // Last, so that their jobs end before the rest is destroyed. Only those jobs touch the rest.
  Background events_;
  Background pages_;
};

}  // namespace kiln::train
