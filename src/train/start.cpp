#include "train/start.h"

#include "base/file.h"
#include "base/log.h"
#include "train/consistency.h"
#include "train/stored_model.h"
#include "train/warm_start.h"

namespace kiln::train {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLast = "last.safetensors";

Checkpoint open(const StoredCheckpoint& stored) {
  return {io::parse_safetensors(stored.bytes, stored.name), stored.name};
}

// Once a run that began with --resume has checkpoints of its own, the same command continues from those.
StoredCheckpoint choose_checkpoint(const TrainOptions& options, const RunFolder& folder) {
  std::optional<StoredCheckpoint> own = folder.newest_checkpoint();
  if (options.resume.empty()) return std::move(own).value_or(StoredCheckpoint{});
  if (own) {
    const Settings stored = open(*own).progress().settings;
    if (stored.contains("resume") && stored.at("resume") == options.settings.at("resume"))
      return std::move(*own);
  }
  const fs::path path =
      fs::is_directory(options.resume) ? fs::path(options.resume) / kLast : fs::path(options.resume);
  return {path, read_file(path)};
}

std::vector<float> first_weights(const TrainOptions& options, const ParameterLayout& layout) {
  if (options.initial_checkpoint.empty()) return layout.initial_values(options.loader.seed);
  const Checkpoint source = read_stored_model(options.initial_checkpoint, options.card.model).checkpoint;
  WarmStart start = warm_start(options, layout, source);
  const fs::path report = fs::path(options.output) / "warm_start.txt";
  write_file(report, start.report);
  log::info("Starting from {}; {} lists every tensor{}", source.name(), report.string(), start.summary);
  return std::move(start.weights);
}

StartingPoint fresh_start(const TrainOptions& options, const ParameterLayout& layout, Cluster& cluster) {
  std::vector<float> weights =
      cluster.is_root() ? first_weights(options, layout) : std::vector<float>(layout.size());
  cluster.broadcast(std::as_writable_bytes(std::span(weights)));
  const int batches = cluster.size() * options.accumulation;
  return {{std::move(weights)},
          {.global_batch = options.loader.batch_size * batches, .first_batches_per_step = batches}};
}

StartingPoint resume(const TrainOptions& options, const ParameterLayout& layout, const Checkpoint& checkpoint,
                     uint64_t data_fingerprint, int ranks) {
  const Progress progress = checkpoint.progress();
  require(
      checkpoint.rule() == options.update.rule.name(),
      "{} was trained with --opt {}, and cannot be resumed with {}; to go on from its weights, pass it as "
      "--initial-checkpoint with another --output",
      checkpoint.name(), checkpoint.rule(), options.update.rule.name());
  review_changes(progress.settings, options.settings, checkpoint.name());
  require(progress.data_fingerprint == data_fingerprint,
          "{} was trained on other images or labels than those of --data; to fine-tune it, pass it as "
          "--initial-checkpoint with another --output",
          checkpoint.name());
  const int batches = ranks * options.accumulation;
  require(progress.global_batch % batches == 0,
          "{} has a global batch of {}, which does not divide into {} ranks x {} --grad-accum-steps",
          checkpoint.name(), progress.global_batch, ranks, options.accumulation);
  if (progress.global_batch != options.loader.batch_size * batches) {
    log::info("Using --batch-size {} in place of {}, to keep the run's global batch of {}",
              progress.global_batch / batches, options.loader.batch_size, progress.global_batch);
  }
  if (const std::optional<ModelCard> card = checkpoint.card();
      card && format_card(*card) != format_card(options.card)) {
    log::warn("{} was trained with other preprocessing, class names or model options than this run's",
              checkpoint.name());
  }
  log::info("Resuming from {}, after step {}", checkpoint.name(), progress.step);
  return {checkpoint.learner_state(layout), progress};
}

}  // namespace

std::optional<ModelCard> inherited_card(const TrainOptions& options, Cluster& cluster) {
  if (options.initial_checkpoint.empty()) return std::nullopt;
  std::string text;
  if (cluster.is_root()) {
    // A run that is under way holds all that it inherited, and may have outlived the file.
    const fs::path own = fs::path(options.output) / kLast;
    const bool outlived = !fs::exists(options.initial_checkpoint) && fs::exists(own);
    text = format_card(
        read_stored_model(outlived ? own : fs::path(options.initial_checkpoint), options.card.model).card);
  }
  return parse_card(cluster.broadcast_text(text), options.initial_checkpoint);
}

StartingPoint find_starting_point(const TrainOptions& options, uint64_t data_fingerprint,
                                  const RunFolder* folder, Cluster& cluster) {
  StoredCheckpoint stored = folder != nullptr ? choose_checkpoint(options, *folder) : StoredCheckpoint{};
  stored = {cluster.broadcast_text(std::move(stored.name)), cluster.broadcast_text(std::move(stored.bytes))};
  const ParameterLayout layout = layout_of(*options.task);
  StartingPoint start = stored.name.empty()
                            ? fresh_start(options, layout, cluster)
                            : resume(options, layout, open(stored), data_fingerprint, cluster.size());
  start.progress.data_fingerprint = data_fingerprint;
  start.progress.settings = options.settings;
  return start;
}

}  // namespace kiln::train
