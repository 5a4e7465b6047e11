#include "train/start.h"

#include "base/file.h"
#include "base/log.h"
#include "train/consistency.h"

namespace kiln::train {
namespace {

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
  return {options.resume, read_file(options.resume)};
}

StartingPoint fresh_start(const TrainOptions& options, const ParameterLayout& layout, Cluster& cluster) {
  std::vector<float> weights(layout.size());
  if (cluster.is_root()) {
    const std::string& path = options.initial_checkpoint;
    weights = path.empty() ? layout.initial_values(options.loader.seed)
                           : Checkpoint(io::read_safetensors(path), path).flat(layout);
  }
  cluster.broadcast(std::as_writable_bytes(std::span(weights)));
  return {{std::move(weights)},
          {.global_batch = options.loader.batch_size * cluster.size() * options.accumulation}};
}

StartingPoint resume(const TrainOptions& options, const ParameterLayout& layout, const Checkpoint& checkpoint,
                     uint64_t data_fingerprint, int ranks) {
  const Progress progress = checkpoint.progress();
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
  log::info("Resuming from {}, after step {}", checkpoint.name(), progress.step);
  return {checkpoint.learner_state(layout), progress};
}

}  // namespace

StartingPoint find_starting_point(const TrainOptions& options, uint64_t data_fingerprint,
                                  const RunFolder* folder, Cluster& cluster) {
  StoredCheckpoint stored = folder != nullptr ? choose_checkpoint(options, *folder) : StoredCheckpoint{};
  stored = {cluster.broadcast_text(std::move(stored.name)), cluster.broadcast_text(std::move(stored.bytes))};
  const ParameterLayout layout = options.card.classifier().layout();
  StartingPoint start = stored.name.empty()
                            ? fresh_start(options, layout, cluster)
                            : resume(options, layout, open(stored), data_fingerprint, cluster.size());
  start.progress.data_fingerprint = data_fingerprint;
  start.progress.settings = options.settings;
  return start;
}

}  // namespace kiln::train
