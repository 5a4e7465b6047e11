#include "train/start.h"

#include <functional>
#include <random>

#include "base/checksum.h"
#include "base/console.h"
#include "base/file.h"
#include "base/json.h"
#include "data/classes.h"
#include "data/fingerprint.h"
#include "train/resumption.h"
#include "train/stored_model.h"
#include "train/warm_start.h"
#include "train/whitening.h"

namespace kiln::train {
namespace {

namespace fs = std::filesystem;

// Only rank 0 sees the files.
std::optional<Checkpoint> from_root(Cluster& cluster, std::optional<StoredCheckpoint> found) {
  StoredCheckpoint stored = std::move(found).value_or(StoredCheckpoint{});
  stored = {cluster.broadcast_text(std::move(stored.name)), cluster.broadcast_text(std::move(stored.bytes))};
  return stored.name.empty() ? std::nullopt : std::optional(open(stored));
}

bool is_unstable(const std::string& name) { return fs::path(name).filename() == kUnstableCheckpoint; }

bool is_in(const std::string& checkpoint, const std::string& folder) {
  return fs::equivalent(fs::absolute(checkpoint).parent_path(), folder);
}

void require_same_run(const Checkpoint& checkpoint, const TrainOptions& options) {
  require(
      checkpoint.rule() == options.update.rule.name(),
      "{} was trained with --opt {}, and cannot be resumed with {}; to go on from its weights, pass it as "
      "--initial-checkpoint with another --output",
      checkpoint.name(), checkpoint.rule(), options.update.rule.name());
  review_changes(checkpoint.progress(), options.settings, checkpoint.name());
}

// Changed images may be repaired ones. The same images in other places are not.
void require_same_data(const Progress& stored, const Progress& now, const std::string& checkpoint) {
  require(stored.data_fingerprint != now.data_fingerprint ||
              stored.split_fingerprint.still_holds(now.split_fingerprint),
          "{} held other images out for validation than --data now would, as happens when files are renamed; "
          "restore their names, or start a new run",
          checkpoint);
  const bool has_changed =
      stored.content_fingerprint != 0 && stored.content_fingerprint != now.content_fingerprint;
  require(stored.data_fingerprint == now.data_fingerprint &&
              !(has_changed && stored.images_fingerprint == now.images_fingerprint),
          "{} was trained on other images or labels than those of --data; to fine-tune it, pass it as "
          "--initial-checkpoint with another --output",
          checkpoint);
  if (has_changed) console::info("Changed: some of the training images, but not the size of any class");
}

// The same flags go on from an unstable checkpoint, which may be a false alarm. Others are an attempt to mend
// it.
std::optional<StoredCheckpoint> choose_checkpoint(const TrainOptions& options, const RunFolder& folder) {
  folder.repair();
  std::optional<StoredCheckpoint> newest = checkpoint_to_continue(options.output, options.resume, true);
  if (!newest || !(is_in(newest->name, options.output) || newest_checkpoint(options.output, true)))
    folder.require_nothing_foreign();
  if (!newest || !is_unstable(newest->name) || is_unstable(options.resume)) return newest;
  const Progress progress = open(*newest).progress();
  if (changed_training_flag(progress, options.settings).empty() &&
      std::ssize(progress.history) < options.epochs)
    return newest;
  console::info("Passing over {}, which was saved while training diverged", newest->name);
  std::optional<StoredCheckpoint> sound = checkpoint_to_continue(options.output, options.resume, false);
  // A fresh start has taken its defaults from that checkpoint, so it must be of the same run.
  if (!sound) require_same_run(open(*newest), options);
  if (sound || progress.resumed_from.empty()) return sound;
  return checkpoint_to_continue(options.output, progress.resumed_from, false);
}

std::vector<float> first_weights(const TrainOptions& options, const ParameterLayout& layout) {
  if (options.initial_checkpoint.empty()) return layout.initial_values(options.loader.seed);
  const StoredModel source = read_stored_model(options.initial_checkpoint, options.description.model.name);
  WarmStart start = warm_start(options, layout, source);
  const std::string& trained = source.description.model.name;
  if (trained != options.description.model.name && options.warm_start.empty() &&
      share_a_head(source.description.task, options.description.task)) {
    console::warn("{} is of {}; its tensors fit {}, which may compute something else with them",
                  options.initial_checkpoint, trained, options.description.model.name);
  }
  const fs::path report = fs::path(options.output) / "warm_start.txt";
  write_file(report, start.report);
  console::info("Starting from {}; {} lists every tensor{}", source.origin, report.string(), start.summary);
  return std::move(start.weights);
}

StartingPoint fresh_start(const TrainOptions& options, const ParameterLayout& layout,
                          const data::Source& images, Cluster& cluster) {
  std::vector<float> weights =
      cluster.is_root() ? first_weights(options, layout) : std::vector<float>(layout.size());
  if (cluster.is_root()) start_whitening_filters(weights, layout, options, images);
  cluster.broadcast(std::as_writable_bytes(std::span(weights)));
  const int batches = cluster.size() * options.accumulation;
  return {{std::move(weights)},
          {.global_batch = options.loader.batch_size * batches,
           .first_batches_per_step = batches,
           .run_id = uint64_t{std::random_device()()} + 1}};
}

StartingPoint resume(const TrainOptions& options, const ParameterLayout& layout, const Checkpoint& checkpoint,
                     const Progress& now, int ranks) {
  const Progress progress = checkpoint.progress();
  require_same_run(checkpoint, options);
  require_same_data(progress, now, checkpoint.name());
  if (const std::string flag = changed_training_flag(progress, options.settings);
      !flag.empty() && std::ssize(progress.history) >= options.epochs) {
    fail(
        "{} has finished its {} epoch(s), so another --{} would train nothing; raise --epochs to go on, "
        "or choose another --output for a new run",
        checkpoint.name(), progress.history.size(), flag);
  }
  const int batches = ranks * options.accumulation;
  require(progress.global_batch % batches == 0,
          "{} has a global batch of {}, which does not divide into {} ranks x {} --grad-accum-steps",
          checkpoint.name(), progress.global_batch, ranks, options.accumulation);
  if (progress.global_batch != options.loader.batch_size * batches) {
    console::info("Using --batch-size {} in place of {}, to keep the run's global batch of {}",
                  progress.global_batch / batches, options.loader.batch_size, progress.global_batch);
  }
  std::optional<ModelDescription> description = checkpoint.description();
  if (description)
    std::erase_if(description->task_options, [](const auto& option) { return option.second == "null"; });
  if (description && format_description(*description) != format_description(options.description)) {
    console::warn("{} was trained with other preprocessing, class names or model options than this run's",
                  checkpoint.name());
  }
  console::info("Resuming from {}, after step {}", checkpoint.name(), progress.step);
  return {checkpoint.snapshot(layout), progress};
}

// As opposed to being the newest in the folder.
bool is_named_by_resume(const Checkpoint& stored, const TrainOptions& options) {
  if (options.resume.empty()) return false;
  return !is_in(stored.name(), options.output) ||
         (stored.name() == options.resume && fs::path(options.resume).filename() != kLastCheckpoint);
}

// A run that moves takes its best along. In its own folder, that may also be from after the resumed step.
std::optional<StoredCheckpoint> find_best(const Checkpoint& resumed, const RunFolder& folder) {
  const Progress progress = resumed.progress();
  const fs::path own = folder.path() / kBestCheckpoint;
  const fs::path beside = fs::path(resumed.name()).replace_filename(kBestCheckpoint);
  for (const fs::path& path : {beside, own}) {
    if (!fs::exists(path)) continue;
    StoredCheckpoint best{path, read_file(path)};
    try {
      if (!is_in(path, folder.path()) && !leads_to(open(best).progress(), progress)) continue;
      open(best).progress();
    } catch (const Error& error) {
      console::warn("{}; the best epoch from here on will take its place", error.what());
      continue;
    }
    if (!is_in(path, folder.path())) write_file(own, best.bytes);
    return best;
  }
  return std::nullopt;
}

// The best score is always that of the folder's best checkpoint.
void take_best(StartingPoint& start, const std::optional<Checkpoint>& best, const ParameterLayout& layout) {
  if (!best) return start.progress.best.reset();
  const Progress then = best->progress();
  if (then.step > start.progress.step || !start.progress.best) {
    start.progress.best = then.best;
    start.progress.scored_on = then.scored_on;
  }
  start.best = {best->flat(layout, is_scored_by_average(then) ? kAveragePrefix : ""),
                then.history.empty() ? LogRow() : then.history.back()};
}

// It asks for the size of every file, so one rank does it for all.
template <class Compute>
auto at_root(Cluster& cluster, const Compute& compute, const data::Source& source) {
  auto fingerprint = cluster.is_root() ? compute(source) : decltype(compute(source)){};
  cluster.broadcast(std::as_writable_bytes(std::span(&fingerprint, 1)));
  return fingerprint;
}

Progress fingerprints_of(const data::Dataset& dataset, uint64_t data_fingerprint, Cluster& cluster) {
  Progress now{.data_fingerprint = data_fingerprint,
               .content_fingerprint = at_root(cluster, data::content_fingerprint, *dataset.train),
               .images_fingerprint = at_root(cluster, data::images_fingerprint, *dataset.train)};
  if (dataset.validation_is_held_out) {
    now.split_fingerprint = at_root(cluster, std::bind_front(data::split_fingerprint, now.images_fingerprint),
                                    *dataset.validation);
  }
  return now;
}

}  // namespace

std::optional<StoredRun> stored_run(const std::string& output, const std::string& resume, Cluster& cluster) {
  OrderedJson facts;
  if (const auto stored = cluster.is_root() ? checkpoint_to_continue(output, resume, true) : std::nullopt) {
    const Checkpoint checkpoint = open(*stored);
    const Settings settings = settings_to_inherit(checkpoint.progress());
    require(checkpoint.description().has_value(), "{} does not say which model it holds", checkpoint.name());
    facts = {{"name", checkpoint.name()},
             {"settings", settings},
             {"description", format_description(*checkpoint.description())}};
  }
  facts = OrderedJson::parse(cluster.broadcast_text(text_of(facts)));
  if (facts.is_null()) return std::nullopt;
  return StoredRun{facts["settings"].get<Settings>(), parse_description(facts["description"], facts["name"])};
}

std::optional<ModelDescription> inherited_description(const TrainOptions& options, Cluster& cluster) {
  if (options.initial_checkpoint.empty()) return std::nullopt;
  const std::string text =
      cluster.is_root()
          ? format_description(
                read_stored_model(options.initial_checkpoint, options.description.model.name).description)
          : "";
  return parse_description(cluster.broadcast_text(text), options.initial_checkpoint);
}

StartingPoint find_starting_point(const TrainOptions& options, const data::Dataset& dataset,
                                  uint64_t data_fingerprint, RunFolder* folder, Cluster& cluster) {
  const std::optional<Checkpoint> stored =
      from_root(cluster, folder != nullptr ? choose_checkpoint(options, *folder) : std::nullopt);
  const ParameterLayout layout = layout_of(*options.task);
  const Progress now = fingerprints_of(dataset, data_fingerprint, cluster);
  StartingPoint start = stored ? resume(options, layout, *stored, now, cluster.size())
                               : fresh_start(options, layout, *dataset.train, cluster);
  Progress& progress = start.progress;
  if (stored) {
    require(!progress.best || dataset.validation,
            "{} has a best score, and now there is no validation data to hold it against; name some with "
            "--val-data, or start a new run from it with --initial-checkpoint",
            stored->name());
    if (folder != nullptr && !is_in(stored->name(), options.output)) {
      require(std::ssize(progress.history) < options.epochs,
              "{} has finished its {} epoch(s), so --output {} would stay empty; raise --epochs",
              stored->name(), progress.history.size(), options.output);
    }
    take_best(start, from_root(cluster, folder != nullptr ? find_best(*stored, *folder) : std::nullopt),
              layout);
  }
  if (folder != nullptr && !(stored && is_unstable(stored->name())))
    fs::remove(folder->path() / kUnstableCheckpoint);

  if (dataset.validation) {
    const std::string description = format_description(options.description) + options.eval_metric;
    start.scored_on = at_root(cluster, data::content_fingerprint, *dataset.validation) +
                      checksum(std::as_bytes(std::span(description)));
  }
  if (progress.health.sound_norm == 0) {
    const double norm = norm_of(std::span(start.state.weights).subspan(layout.begin(Role::affine)));
    progress.health = {.sound_norm = norm, .latest_norm = norm};
  }
  progress.data_fingerprint = now.data_fingerprint;
  progress.content_fingerprint = now.content_fingerprint;
  progress.images_fingerprint = now.images_fingerprint;
  progress.split_fingerprint = now.split_fingerprint;
  progress.working_folder = fs::current_path();
  progress.settings = options.settings;
  if (stored && folder != nullptr && is_named_by_resume(*stored, options)) {
    progress.resumed_from = fs::absolute(options.resume);
    // At once, or a run that ends before its first checkpoint would be left with only the best one.
    folder->save([&] { return encode_checkpoint(options.description, layout, start.state, progress); },
                 is_unstable(stored->name()) ? RunFolder::Standing::unstable : RunFolder::Standing::latest);
    folder->wait();
  }
  return start;
}

}  // namespace kiln::train
