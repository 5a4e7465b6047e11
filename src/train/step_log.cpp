#include "train/step_log.h"

#include <utility>

#include "train/figures.h"

namespace kiln::train {

StepLog::StepLog(const TrainOptions& options, Monitor& monitor, HistogramPlan histograms,
                 std::optional<TensorFiguresPlan> tensors, std::vector<Term> terms,
                 const data::Loader& loader)
    : options_(options),
      monitor_(monitor),
      histograms_(std::move(histograms)),
      tensors_(std::move(tensors)),
      terms_(std::move(terms)),
      loader_(loader) {}

void StepLog::submitted(int64_t step) {
  if (is_due(step, options_.histogram_interval)) histograms_.submit();
  if (tensors_ && measures_tensors(step)) tensors_->submit();
}

void StepLog::collected(int64_t step, const Tally& tally, const kernels::UpdateState& update, double lr) {
  if (is_due(step, options_.histogram_interval)) monitor_.log_histograms(step, histograms_.collect(update));
  if (tensors_ && measures_tensors(step)) {
    std::vector<TensorFigures> figures = tensors_->collect(update);
    if (is_due(step, options_.tensor_interval)) monitor_.log_tensors(step, std::move(figures));
  }
  tally_ += tally;
  seconds_ += since_step_.lap();
  if (!is_due(step, options_.log_interval)) return;

  const double waited = loader_.seconds_waited();
  LogRow figures = figures_of(tally_, terms_);
  figures.insert(figures.end(), {{"lr", lr},
                                 {"loss_scale", update.loss_scale},
                                 {"skipped_steps", update.skipped},
                                 {"gradient_norm", update.gradient_norm},
                                 {"images_per_s", tally_.images / seconds_},
                                 {"input_ready_batches", loader_.ready_batches()},
                                 {"input_wait_percent",
                                  100 * (waited - std::exchange(input_seconds_before_, waited)) / seconds_}});
  monitor_.log_step(step, std::move(figures));
  tally_ = {};
  seconds_ = 0;
}

}  // namespace kiln::train
