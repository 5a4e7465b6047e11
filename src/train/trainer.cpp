#include "train/trainer.h"

#include <bit>
#include <cmath>
#include <utility>

#include "base/console.h"
#include "base/file.h"
#include "train/checkpoint.h"
#include "train/consistency.h"
#include "train/goal.h"

namespace kiln::train {
namespace {

using Standing = RunFolder::Standing;

constexpr const char* kNonFinite = "the loss or its gradient stays non-finite";

// Empty if the loss is not finite.
Tally tally_of(const StepReport& report, std::span<const Term> terms, double batch, double global_batch) {
  if (!std::isfinite(report.sums[kLossSlot])) return {};
  Tally tally{global_batch, report.sums[kLossSlot] * batch};
  for (size_t i = 0; i < terms.size(); ++i)
    tally.terms[terms[i].name] = report.sums[kFirstMetricSlot + i] * (terms[i].is_count ? 1 : batch);
  return tally;
}

std::string describe_best(const LogRow& row) {
  std::string text;
  for (const auto& [name, value] : row) {
    const bool is_score =
        name.starts_with("train_") || name.starts_with("smoothed_") || name.find("val_") != std::string::npos;
    if ((is_score || name == "epoch" || name == "step") && !name.ends_with("_bad_images") &&
        !std::isnan(value))
      text += fmt::format("{} {:.9g}\n", name, value);
  }
  return text;
}

}  // namespace

Trainer::Trainer(const Parts& parts, StartingPoint start)
    : options_(parts.options),
      task_(*options_.task),
      goal_(goal_named(task_, options_.eval_metric)),
      terms_(terms_of(task_, options_.loader.batch_size, parts.step.trace)),
      training_images_(*parts.dataset.train),
      validation_images_(parts.dataset.validation.get()),
      test_images_(parts.dataset.test.get()),
      execution_(parts.execution),
      cluster_(parts.execution.cluster),
      layout_(parts.programs.layout),
      state_(parts.compiled.state()),
      step_options_(parts.step),
      full_step_(parts.compiled),
      folder_(parts.folder),
      stop_(parts.stop),
      progress_(std::move(start.progress)),
      stored_best_(std::move(start.best)),
      to_test_(test_images_ != nullptr ? stored_best_ : std::nullopt),
      scored_on_(start.scored_on),
      has_sound_epoch_(!progress_.history.empty() || !progress_.resumed_from.empty()),
      steps_per_epoch_((options_.epoch_size ? *options_.epoch_size : parts.dataset.train->size()) /
                       progress_.global_batch),
      schedule_(options_.schedule, {options_.epochs, steps_per_epoch_, progress_.global_batch,
                                    progress_.first_batches_per_step}),
      bar_(options_.epochs, steps_per_epoch_, progress_.step),
      loader_(*parts.dataset.train, for_execution(options_.loader, task_, parts.execution)),
      reported_steps_(progress_.step),
      update_(state_.update_state()) {
  follow_scores();
  if (folder_ != nullptr) open_folder(parts);
  if (parts.statistics) {
    retake_.emplace(parts.compiled, *parts.statistics);
    retake_loader_.emplace(training_images_, for_execution(options_.loader, task_, execution_));
  }
  if (!parts.outputs) return;
  evaluator_.emplace(task_, *validation_images_, options_.loader, parts.execution);
  scorers_.push_back(parts.compiled.inference_plan(*parts.outputs, state_.evaluated()));
  if (state_.average()) scorers_.push_back(parts.compiled.inference_plan(*parts.outputs, *state_.average()));
}

void Trainer::open_folder(const Parts& parts) {
  // The record stays that of the flags that it was trained with.
  if (is_finished() && has_finished(folder_->path())) return;
  report::RunRecord record{options_.output, progress_.history, progress_.settings, parts.facts};
  folder_->begin(record);
  if (stored_best_ && !std::filesystem::exists(folder_->path() / "best.txt")) write_best(stored_best_->row);
  if (options_.no_monitor) return;
  // An epoch that was trained to its end, and not finished, has yet to log at its last step.
  const bool step_is_open = progress_.step == (epoch() + 1) * steps_per_epoch_;
  monitor_.emplace(options_, *parts.execution.device, std::move(record),
                   progress_.step + (step_is_open ? 0 : 1));
  std::optional<TensorFiguresPlan> tensors;
  if (options_.tensor_interval > 0) tensors.emplace(parts.compiled, parts.programs, parts.step);
  step_log_.emplace(options_, *monitor_, HistogramPlan(parts.compiled, parts.programs, parts.step),
                    std::move(tensors), terms_, loader_);
}

// A low rate or a small size may hold the score down, so the warm-up and the growth do not count.
bool Trainer::is_out_of_patience() const {
  const int spared = std::max(static_cast<int>(std::ceil(options_.schedule.warmup_epochs)),
                              options_.growth.small_epochs(options_.epochs));
  return options_.patience > 0 &&
         epochs_without_gain(progress_.comparable_history(), goal_,
                             spared - progress_.first_comparable_epoch()) >= options_.patience;
}

void Trainer::follow_scores() {
  std::vector<double> scores(progress_.history.size(), NAN);
  for (size_t i = options_.growth.small_epochs(options_.epochs); i < scores.size(); ++i)
    scores[i] = judged_score(progress_.history[i], goal_.name);
  schedule_.follow(scores, progress_.rescored_at, goal_.better == Better::higher);
}

void Trainer::grow() {
  const ImageSize full = options_.description.preprocessing.size;
  const ImageSize size = options_.growth.size_in(epoch(), options_.epochs, full);
  if (size == size_) return;
  size_ = size;
  console::info("Size:   {} from epoch {}", to_string(size), epoch() + 1);
  smaller_step_.reset();
  if (size != full) {
    const TraceObjective objective = objective_of(task_, options_.loader.batch_size, {}, size);
    smaller_step_ = full_step_.for_smaller_images(compile_training(objective, step_options_), step_options_);
  }
  stepper_ = std::make_unique<Stepper>(smaller_step_ ? *smaller_step_ : full_step_);
  loader_.resize(size);
  loader_started_ = false;
}

void Trainer::run() {
  const Stopwatch total;
  const bool has_work = !is_finished();
  bool going = true;
  while (going && !is_finished()) going = train_epoch() && finish_epoch();
  if (!going) save_midway();
  going = going && test_best();
  if (folder_ != nullptr) folder_->wait();
  step_log_.reset();
  monitor_.reset();     // Which finishes the report.
  cluster_.gather("");  // No rank leaves until the checkpoint is safe: a launcher may then end the others.

  if (!going)
    return console::info("Stopped after step {}, and saved; the same command resumes", progress_.step);
  if (folder_ != nullptr) folder_->mark_finished();
  const bool is_early = epoch() < options_.epochs;
  if (!has_work)
    return console::info(
        "Finished {} epoch(s) already; to train, raise {} with --output {}, or choose another --output",
        epoch(), is_early ? "--patience" : "--epochs", options_.output);
  if (is_early)
    console::info("Stopping early, as the last {} epoch(s) have not bettered {}", options_.patience,
                  goal_.name);
  if (cluster_.size() > 1) {
    console::info("All {} ranks hold identical weights (checksum {:08x})", cluster_.size(),
                  weights_checksum_);
  }
  console::info(
      "Finished {} epoch(s) in {}{}; see {}", epoch(), console::format_duration(total.seconds()),
      evaluator_ && progress_.best ? ", with a best " + describe(LogRow{{goal_.name, *progress_.best}}) : "",
      options_.output);
}

bool Trainer::train_epoch() {
  grow();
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
  if (step_log_) step_log_->resume_clock();
  while (progress_.step < end && !stop_requested_) {
    submit_step();
    count_time();
    bar_.show(progress_, terms_, schedule_(progress_.step - 1));
    if (folder_ != nullptr) folder_->check();
    const bool step_is_due = options_.checkpoint_steps > 0 && progress_.step % options_.checkpoint_steps == 0;
    if ((step_is_due || save_requested_) && progress_.step < end) {
      drain();
      if (update_.hopeless_steps == 0) save_midway();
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
  for (size_t i = 0; i < short_schedules_.size(); ++i)
    control.short_lr[i] = static_cast<float>(schedule_.shortened(progress_.step, short_schedules_[i]));
  for (int batch = 0; batch < options_.accumulation; ++batch) {
    if (in_flight_.size() == Plan::kMaxInFlight) collect();
    control.noise = {.seed = options_.loader.seed,
                     .batch = static_cast<uint32_t>(progress_.step * options_.accumulation + batch),
                     .rank = static_cast<uint32_t>(cluster_.rank())};
    stepper_->submit(in_flight_.emplace_back(loader_.next()).buffer->addresses(), control);
  }
  // Epochs 1, 2, 4, 8 and so on: the pictures are large, and all much alike.
  const bool shows_samples = progress_.step % steps_per_epoch_ == 0 && std::has_single_bit(epoch() + 1U);
  ++progress_.step;
  if (step_log_) step_log_->submitted(progress_.step);
  if (!monitor_ || !shows_samples) return;
  loader_.draw(in_flight_.back());
  monitor_->log_samples(progress_.step, in_flight_.back());
}

void Trainer::collect() {
  const std::optional<StepReport> report = stepper_->collect();
  own_bad_images_ += in_flight_.front().bad;
  in_flight_.pop_front();
  if (!report) return;

  update_ = report->state;
  stop_requested_ |= report->sums[kStopSlot] > 0;
  save_requested_ |= report->sums[kSaveSlot] > 0;
  if (update_.hopeless_steps >= kMaxHopelessSteps) fail_as_diverged(kNonFinite);
  const Tally tally = tally_of(*report, terms_, options_.loader.batch_size, progress_.global_batch);
  if (step_log_) step_log_->collected(reported_steps_ + 1, tally, update_, schedule_(reported_steps_));
  ++reported_steps_;
  if (tally.images == 0) return;
  if (!progress_.health.first_loss) progress_.health.first_loss = tally.loss / tally.images;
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
  const double seconds = since_counted_.lap();
  const double waited = loader_.seconds_waited() - input_seconds_counted_;
  input_seconds_counted_ += waited;
  progress_.epoch.seconds += seconds;
  progress_.epoch.input_seconds += waited;
  if (const std::optional<double> share = input_watch_.note(seconds, waited)) {
    // Any rank may be the one that holds the others up, so each speaks for itself.
    console::warn("{}{}", cluster_.size() > 1 ? fmt::format("rank {}: ", cluster_.rank()) : "",
                  input_advice(*share, survey_input(training_images_, loader_.workers(),
                                                    options_.loader.preprocessing)));
  }
}

// On the epoch's first batches, which a resumed run would take too.
void Trainer::retake_statistics() {
  constexpr int64_t kBatches = 20;
  if (!retake_ || !retake_loader_) return;
  data::Loader& loader = *retake_loader_;
  loader.start(epoch(), 0);
  data::Batch batch;
  const auto next = [&] {
    batch = loader.next();
    const std::span<const void* const> inputs = batch.buffer->addresses();
    return std::vector(inputs.begin(), inputs.end());
  };
  const int64_t batches = std::min({kBatches, steps_per_epoch_, loader.steps_per_epoch()});
  retake_->run(options_.update.bn_momentum > 0 ? static_cast<int>(batches) : 0, next, cluster_);
}

std::optional<Evaluation> Trainer::evaluate(Evaluator& evaluator, std::span<const float> weights) {
  const std::vector<float> live = state_.evaluated().download();
  state_.evaluated().upload(weights);
  auto results = evaluator.run(std::span(scorers_).first(1), std::cref(stop_));
  state_.evaluated().upload(live);
  return results ? std::optional(std::move(results->front())) : std::nullopt;
}

bool Trainer::test_best() {
  if (!to_test_ || scorers_.empty()) return true;
  Evaluator evaluator(task_, *test_images_, options_.loader, execution_);
  const std::optional<Evaluation> result = evaluate(evaluator, to_test_->weights);
  if (!result) return false;
  const LogRow scores = figures_of(task_, *test_images_, result->findings);
  LogRow row{{"epoch", figure(to_test_->row, "epoch")}};
  console::info("The best epoch, {}, has {} on the test data", row[0].second, describe(scores));
  append(row, "test_", scores);
  if (folder_ != nullptr) report::write_test(folder_->path(), row);
  return true;
}

std::optional<Trainer::Validation> Trainer::validate() {
  const int number = epoch() + 1;
  if (!evaluator_ || (number % options_.validation_interval != 0 && number != options_.epochs))
    return Validation{};
  if (state_.average()) state_.average()->refresh();
  const Stopwatch watch;
  auto results = evaluator_->run(scorers_, std::cref(stop_));
  if (!results) return std::nullopt;
  Validation validation{.bad_images = results->front().bad_images, .is_finite = results->front().is_finite};
  for (const Evaluation& result : *results)
    validation.scores.push_back(figures_of(task_, *validation_images_, result.findings));
  validation.findings = std::move(results->back().findings);
  validation.seconds = watch.seconds();
  return validation;
}

// As in timm, the EMA is what is judged if there is one. With nothing to validate on, the latest is the best.
bool Trainer::improves_on_best(const Validation& validation) const {
  if (validation.scores.empty()) return !evaluator_;
  const double score = figure(validation.scores.back(), goal_.name);
  return !progress_.best || goal_.prefers(score, *progress_.best) ||
         (score == *progress_.best &&
          wins_tie(validation.scores.back(), progress_.comparable_history(), progress_.step, goal_));
}

// A resumed run scores its best weights again if the validation has changed, or if the report is to show
// them.
bool Trainer::recall_best(const Validation& validation) {
  if (!stored_best_ || validation.scores.empty()) return true;
  const bool is_stale = progress_.scored_on != scored_on_;
  if (!is_stale && (options_.no_monitor || improves_on_best(validation))) {
    stored_best_.reset();
    return true;
  }
  std::optional<Evaluation> result = evaluate(evaluator_.value(), stored_best_->weights);
  if (!result) return false;
  if (is_stale) {
    const LogRow scores = figures_of(task_, *validation_images_, result->findings);
    const double score = figure(scores, goal_.name);
    console::info("The best checkpoint has {} on this validation data", describe(scores));
    progress_.best = std::isnan(score) ? std::nullopt : std::optional(score);
    progress_.scored_on = scored_on_;
    LogRow& row = stored_best_->row;
    const char* prefix = std::isnan(figure(row, "ema_val_" + goal_.name)) ? "val_" : "ema_val_";
    std::erase_if(row, [](const auto& cell) { return cell.first.find("val_") != std::string::npos; });
    append(row, prefix, scores);
  }
  write_best(stored_best_->row);
  if (monitor_) monitor_->review(*validation_images_, std::move(result->findings));
  stored_best_.reset();
  return true;
}

void Trainer::write_best(const LogRow& row) const {
  if (folder_ != nullptr) write_file(folder_->path() / "best.txt", describe_best(row));
}

bool Trainer::finish_epoch() {
  retake_statistics();
  std::optional<Validation> validation = validate();
  const bool is_rescored = progress_.scored_on != scored_on_;
  if (!validation || !recall_best(*validation)) return false;
  if (is_rescored && !validation->scores.empty()) progress_.rescored_at.push_back(epoch());
  progress_.history.push_back(log_row(*validation));
  follow_scores();
  print_epoch(*validation);
  if (folder_ != nullptr) folder_->write_log(progress_.history);
  judge_epoch(std::move(*validation), std::exchange(progress_.epoch, {}).tally);
  return true;
}

// Weights that have blown up must not replace a sound checkpoint. One skipped last step is not that.
void Trainer::judge_epoch(Validation validation, const Tally& trained) {
  const bool is_last = is_finished();
  const bool is_finite =
      trained.images > 0 && validation.is_finite && update_.hopeless_steps <= (is_last ? 2 : 0);
  const char* symptom = is_finite ? examine(true) : kNonFinite;
  const bool is_best = symptom == nullptr && improves_on_best(validation);
  if (is_best && !validation.scores.empty()) {
    const double score = figure(validation.scores.back(), goal_.name);
    if (!std::isnan(score)) progress_.best = score;
    progress_.scored_on = scored_on_;
    if (monitor_) monitor_->review(*validation_images_, std::move(validation.findings));
  }
  if (monitor_) monitor_->log_epoch(progress_.history.back());
  if (is_best) write_best(progress_.history.back());
  if (is_best && test_images_ != nullptr)
    to_test_ = {(state_.average() ? *state_.average() : state_.evaluated()).download(),
                progress_.history.back()};
  if (is_finite) save(symptom != nullptr ? Standing::unstable : is_best ? Standing::best : Standing::latest);
  if (symptom == nullptr) return;
  if (is_last) fail_as_diverged(symptom);
  if (cluster_.is_root()) console::warn("epoch {} replaces no checkpoint, as {}", epoch(), symptom);
}

LogRow Trainer::log_row(const Validation& validation) const {
  const Progress::Epoch& totals = progress_.epoch;
  LogRow row{{"epoch", epoch() + 1}, {"step", progress_.step}, {"lr", schedule_(progress_.step - 1)}};
  append(row, "train_", figures_of(totals.tally, terms_));
  for (size_t i = 0; i < validation.scores.size(); ++i)
    append(row, i == 0 ? "val_" : "ema_val_", validation.scores[i]);
  if (validation.scores.empty()) {
    for (const std::string& name : task_.scoring().names) row.emplace_back("val_" + name, NAN);
  }
  const auto first_term = std::span(terms_).first(std::min<size_t>(terms_.size(), 1));
  append(row, "smoothed_", figures_of(progress_.smoothed, first_term));
  row.insert(row.end(), {{"images_per_s",
                          static_cast<double>(steps_per_epoch_ * progress_.global_batch) / totals.seconds},
                         {"input_wait_percent", 100 * totals.input_seconds / totals.seconds},
                         {"loss_scale", update_.loss_scale},
                         {"skipped_steps", update_.skipped},
                         {"train_bad_images", totals.bad_images},
                         {"val_bad_images", validation.bad_images},
                         {"seconds_training", totals.seconds},
                         {"seconds_validating", validation.seconds},
                         {"seconds_saving", totals.saving_seconds}});
  if (options_.growth.first_height) row.emplace_back("img_size", size_.height);
  return row;
}

void Trainer::print_epoch(const Validation& validation) const {
  const LogRow& row = progress_.history.back();
  std::string line = fmt::format("epoch {}/{} done | train {}", epoch(), options_.epochs,
                                 describe(figures_of(progress_.epoch.tally, terms_)));
  for (size_t i = 0; i < validation.scores.size(); ++i)
    line += fmt::format(" | {} {}", i == 0 ? "val" : "EMA", describe(validation.scores[i]));
  line += fmt::format(" | {:.0f} img/s, {:.0f}% waiting for input", figure(row, "images_per_s"),
                      figure(row, "input_wait_percent"));
  if (update_.skipped > 0) line += fmt::format(" | {} step(s) skipped so far", update_.skipped);
  const double bad = figure(row, "train_bad_images") + figure(row, "val_bad_images");
  if (bad > 0) line += fmt::format(" | {} bad image(s)", bad);
  console::info("{}", line);
}

const char* Trainer::examine(bool at_epoch_end) {
  since_saved_.lap();
  examined_ = folder_ != nullptr ? state_.snapshot() : Snapshot{state_.weights().download()};
  if (cluster_.size() > 1) gather_kept(cluster_, state_.kept(), examined_.kept);
  weights_checksum_ = require_same_weights(cluster_, examined_.weights);
  const double norm = norm_of(std::span(examined_.weights).subspan(layout_.begin(Role::affine)));
  const Tally& recent = progress_.smoothed;
  return progress_.health.judge(norm, recent.images > 0 ? recent.loss / recent.images : 0, at_epoch_end);
}

void Trainer::save_midway() {
  const char* symptom = examine(false);
  if (update_.hopeless_steps > 0) symptom = kNonFinite;
  if (symptom != nullptr && cluster_.is_root())
    console::warn("step {} replaces no checkpoint, as {}", progress_.step, symptom);
  save(symptom != nullptr ? Standing::unstable : has_sound_epoch_ ? Standing::midway : Standing::first_epoch);
}

void Trainer::fail_as_diverged(const char* symptom) {
  if (folder_ != nullptr) folder_->fall_back(!has_sound_epoch_);
  throw Diverged(
      fmt::format("{} at step {}; run the command again with a lower --lr or more --warmup-epochs, "
                  "and it goes on from the last sound epoch in {}",
                  symptom, progress_.step, options_.output));
}

void Trainer::save(Standing standing) {
  save_requested_ = false;
  Snapshot state = std::exchange(examined_, {});
  if (monitor_) monitor_->wait();
  if (folder_ != nullptr)
    folder_->save([description = options_.description, layout = layout_, state = std::move(state),
                   progress = progress_] { return encode_checkpoint(description, layout, state, progress); },
                  standing);
  has_sound_epoch_ |= standing == Standing::latest || standing == Standing::best;
  if (folder_ != nullptr && standing == Standing::unstable) folder_->fall_back(!has_sound_epoch_);
  progress_.epoch.saving_seconds += since_saved_.seconds();
  since_counted_.lap();
  if (step_log_) step_log_->resume_clock();
}

}  // namespace kiln::train
