#include "train/trainer.h"

#include <cmath>
#include <utility>

#include "base/file.h"
#include "base/log.h"
#include "train/checkpoint.h"
#include "train/consistency.h"

namespace kiln::train {
namespace {

constexpr int kMaxHopelessSteps = 20;

[[noreturn]] void fail_as_diverged(int64_t step, const std::string& output) {
  fail(
      "the loss or its gradient stays non-finite at step {}; try a lower --lr or more --warmup-epochs. "
      "The checkpoints in {} are from before that",
      step, output);
}

std::string describe(const char* name, const Evaluation& result) {
  return fmt::format(" | {} loss {:.4f} top-1 {:.2f} top-5 {:.2f}", name, result.mean_loss(),
                     result.tally.top1_percent(), result.tally.top5_percent());
}

std::string describe_best(const LogRow& row) {
  std::string text;
  for (const auto& [name, value] : row) {
    const bool is_score = name.ends_with("_top1") || name.ends_with("_top5") || name.ends_with("_loss");
    if ((is_score || name == "epoch" || name == "step") && !std::isnan(value))
      text += fmt::format("{} {:.9g}\n", name, value);
  }
  return text;
}

}  // namespace

Trainer::Trainer(const Parts& parts, Progress progress)
    : options_(parts.options),
      cluster_(parts.execution.cluster),
      layout_(parts.layout),
      learner_(parts.learner),
      folder_(parts.folder),
      stop_(parts.stop),
      progress_(std::move(progress)),
      steps_per_epoch_((options_.epoch_size ? *options_.epoch_size : parts.dataset.train->size()) /
                       progress_.global_batch),
      schedule_(options_.schedule, {options_.epochs, steps_per_epoch_, progress_.global_batch,
                                    progress_.first_batches_per_step}),
      bar_(options_.epochs, steps_per_epoch_, progress_.step),
      loader_(*parts.dataset.train, for_execution(options_.loader, parts.execution)),
      update_(learner_.update_state()) {
  if (!parts.dataset.validation) return;
  evaluator_.emplace(*parts.dataset.validation, options_.loader, parts.execution);
  scorers_.push_back(learner_.inference_plan(parts.scores, learner_.weights()));
  if (learner_.average()) scorers_.push_back(learner_.inference_plan(parts.scores, *learner_.average()));
}

void Trainer::run() {
  const Stopwatch total;
  if (folder_ != nullptr) folder_->begin(progress_);
  const bool has_work = epoch() < options_.epochs;
  bool going = true;
  while (going && epoch() < options_.epochs) going = train_epoch() && finish_epoch();
  if (!going) save();
  if (folder_ != nullptr) folder_->wait();
  cluster_.gather("");  // No rank leaves until the checkpoint is safe: a launcher may then end the others.

  if (!going) return log::info("Stopped after step {}, and saved; the same command resumes", progress_.step);
  if (folder_ != nullptr) folder_->mark_finished();
  if (has_work && cluster_.size() > 1) {
    log::info("All {} ranks hold identical weights (checksum {:08x})", cluster_.size(), weights_checksum_);
  }
  log::info("Finished {} epoch(s) in {}{}; see {}", epoch(), format_duration(total.seconds()),
            evaluator_ && progress_.best ? fmt::format(", with a best top-1 of {:.2f}", *progress_.best) : "",
            options_.output);
}

bool Trainer::train_epoch() {
  const int64_t first = epoch() * steps_per_epoch_;
  const int64_t end = first + steps_per_epoch_;
  // The loader runs on into the next epoch by itself, unless accumulation leaves some of its batches over.
  const bool is_stream = options_.epoch_size.has_value();
  const bool runs_on =
      loader_started_ && (is_stream || loader_.steps_per_epoch() % options_.accumulation == 0);
  if (!runs_on && progress_.step < end) {
    loader_.start(is_stream ? 0 : epoch(),
                  (progress_.step - (is_stream ? 0 : first)) * options_.accumulation);
    loader_started_ = true;
  }

  since_counted_.lap();
  while (progress_.step < end && !stop_requested_) {
    submit_step();
    count_time();
    bar_.show(progress_, schedule_(progress_.step - 1));
    if (folder_ != nullptr) folder_->check();
    const bool step_is_due = options_.checkpoint_steps > 0 && progress_.step % options_.checkpoint_steps == 0;
    if ((step_is_due || save_requested_) && progress_.step < end) {
      drain();
      if (update_.hopeless_steps == 0) save();
    }
  }
  drain();
  return !stop_requested_;
}

void Trainer::submit_step() {
  cluster_.set_step(progress_.step + 1);
  const bool time_is_due =
      options_.checkpoint_minutes > 0 && since_saved_.seconds() >= 60 * options_.checkpoint_minutes;
  StepControl control{.lr = static_cast<float>(schedule_(progress_.step)),
                      .stop = stop_() ? 1.0F : 0.0F,
                      .save = time_is_due && cluster_.is_root() ? 1.0F : 0.0F};
  for (int batch = 0; batch < options_.accumulation; ++batch) {
    if (in_flight_.size() == Plan::kMaxInFlight) collect();
    control.noise = {.seed = options_.loader.seed,
                     .batch = static_cast<uint32_t>(progress_.step * options_.accumulation + batch),
                     .rank = static_cast<uint32_t>(cluster_.rank())};
    learner_.submit(inputs_of(in_flight_.emplace_back(loader_.next())), control);
  }
  ++progress_.step;
}

void Trainer::collect() {
  const std::optional<StepReport> report = learner_.collect();
  own_bad_images_ += in_flight_.front().bad;
  in_flight_.pop_front();
  if (!report) return;

  update_ = report->state;
  stop_requested_ |= report->sums[kStopSlot] > 0;
  save_requested_ |= report->sums[kSaveSlot] > 0;
  if (update_.hopeless_steps >= kMaxHopelessSteps) fail_as_diverged(progress_.step, options_.output);
  const double loss = report->sums[kLossSlot];
  if (!std::isfinite(loss)) return;
  const Tally tally{static_cast<double>(progress_.global_batch), loss * options_.loader.batch_size,
                    report->sums[Classifier::kTop1Slot], report->sums[Classifier::kTop5Slot]};
  progress_.epoch.tally += tally;
  progress_.smoothed.follow(tally);
}

void Trainer::drain() {
  while (!in_flight_.empty()) collect();
  std::array bad{std::exchange(own_bad_images_, 0)};
  cluster_.sum(bad);
  progress_.epoch.bad_images += bad[0];
  count_time();
}

void Trainer::count_time() {
  progress_.epoch.seconds += since_counted_.lap();
  const double waited = loader_.seconds_waited();
  progress_.epoch.input_seconds += waited - std::exchange(input_seconds_counted_, waited);
}

bool Trainer::finish_epoch() {
  std::vector<Evaluation> evaluations;
  if (evaluator_) {
    if (learner_.average()) learner_.average()->refresh();
    auto results = evaluator_->run(scorers_, std::cref(stop_));
    if (!results) return false;
    evaluations = std::move(*results);
  }
  progress_.history.push_back(log_row(evaluations));
  print_epoch(evaluations);
  const Tally trained = std::exchange(progress_.epoch, {}).tally;
  if (folder_ != nullptr) folder_->write_log(progress_.history);

  // Weights that have blown up must not replace a good checkpoint. One skipped last step is not that.
  const bool is_last = epoch() == options_.epochs;
  const bool broken = trained.images == 0 || (evaluator_ && !std::isfinite(evaluations[0].tally.loss));
  if (is_last && (broken || update_.hopeless_steps > 2)) fail_as_diverged(progress_.step, options_.output);
  if (!is_last && (broken || update_.hopeless_steps > 0)) {
    if (cluster_.is_root())
      log::warn("no checkpoint for epoch {}: its loss or gradient ended non-finite", epoch());
    return true;
  }
  // As in timm, the EMA is what is judged if there is one. With nothing to validate on, the latest is the
  // best.
  const double score = evaluations.empty() ? 0 : evaluations.back().tally.top1_percent();
  const bool is_best = evaluations.empty() || !progress_.best || score > *progress_.best;
  if (is_best) progress_.best = score;
  if (is_best && folder_ != nullptr)
    write_file(std::filesystem::path(options_.output) / "best.txt", describe_best(progress_.history.back()));
  save(is_best);
  return true;
}

LogRow Trainer::log_row(const std::vector<Evaluation>& evaluations) const {
  const Progress::Epoch& totals = progress_.epoch;
  LogRow row{{"epoch", epoch() + 1},
             {"step", progress_.step},
             {"lr", schedule_(progress_.step - 1)},
             {"train_loss", totals.tally.mean_loss()},
             {"train_top1", totals.tally.top1_percent()},
             {"train_top5", totals.tally.top5_percent()}};
  for (size_t i = 0; i < std::max<size_t>(1, evaluations.size()); ++i) {
    const std::string prefix = i == 0 ? "val_" : "ema_val_";
    const Evaluation result = evaluations.empty() ? Evaluation{} : evaluations[i];
    row.insert(row.end(), {{prefix + "loss", result.mean_loss()},
                           {prefix + "top1", result.tally.top1_percent()},
                           {prefix + "top5", result.tally.top5_percent()}});
  }
  row.insert(row.end(), {{"smoothed_loss", progress_.smoothed.mean_loss()},
                         {"smoothed_top1", progress_.smoothed.top1_percent()},
                         {"images_per_s",
                          static_cast<double>(steps_per_epoch_ * progress_.global_batch) / totals.seconds},
                         {"input_wait_percent", 100 * totals.input_seconds / totals.seconds},
                         {"loss_scale", update_.loss_scale},
                         {"skipped_steps", update_.skipped},
                         {"train_bad_images", totals.bad_images},
                         {"val_bad_images", evaluations.empty() ? 0 : evaluations[0].bad_images}});
  return row;
}

void Trainer::print_epoch(const std::vector<Evaluation>& evaluations) const {
  const Progress::Epoch& totals = progress_.epoch;
  std::string line =
      fmt::format("epoch {}/{} done", epoch(), options_.epochs) + describe("train", {totals.tally});
  for (size_t i = 0; i < evaluations.size(); ++i) line += describe(i == 0 ? "val" : "EMA", evaluations[i]);
  line += fmt::format(" | {:.0f} img/s, {:.0f}% waiting for input",
                      static_cast<double>(steps_per_epoch_ * progress_.global_batch) / totals.seconds,
                      100 * totals.input_seconds / totals.seconds);
  if (update_.skipped > 0) line += fmt::format(" | {} step(s) skipped so far", update_.skipped);
  const double bad =
      totals.bad_images + static_cast<double>(evaluations.empty() ? 0 : evaluations[0].bad_images);
  if (bad > 0) line += fmt::format(" | {} bad image(s)", bad);
  log::info("{}", line);
}

void Trainer::save(bool is_best) {
  save_requested_ = false;
  since_saved_.lap();
  LearnerState state = folder_ != nullptr ? learner_.snapshot() : LearnerState{learner_.weights().download()};
  weights_checksum_ = require_same_weights(cluster_, state.weights);
  if (folder_ == nullptr) return;
  folder_->save([card = options_.card, layout = layout_, state = std::move(state),
                 progress = progress_] { return encode_checkpoint(card, layout, state, progress); },
                is_best);
}

}  // namespace kiln::train
