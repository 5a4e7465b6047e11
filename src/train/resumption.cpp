#include "train/resumption.h"

#include <algorithm>
#include <array>

#include "base/console.h"
#include "base/file.h"
#include "base/json.h"
#include "model/options.h"

namespace kiln::train {
namespace {

namespace fs = std::filesystem;

// They belong to one command, and not to the run.
constexpr std::array kOfOneCommand{"output", "resume", "time-limit", "timeout", "explain-engines"};
// They say where and how the work is done, and not what is learnt.
constexpr std::array kOfTheHost{"cache-dir",
                                "cache-mb",
                                "workers",
                                "threads",
                                "device",
                                "tune-seconds",
                                "checkpoint-every",
                                "checkpoint-minutes",
                                "checkpoint-hist",
                                "log-interval",
                                "histogram-interval",
                                "tensor-interval",
                                "data-on-device",
                                "no-monitor"};
constexpr std::array kPaths{"data", "val-data", "class-map", "image-root", "cache-dir", "initial-checkpoint"};
// The weights, the order of the samples or the count of epochs would lose their meaning.
constexpr std::array kFixed{"model", "task", "seed", "epoch-size", "val-fraction", "split-seed", "split-by"};
bool is_one_of(const std::string& key, const auto& keys) { return std::ranges::count(keys, key) > 0; }

// Flags that act on the first weights alone, so that a new value would be ignored.
std::vector<std::string> keys_of_the_start(const Settings& settings) {
  std::vector<std::string> keys{"initial-checkpoint", "pretrained", "warm-start", "fine-tune"};
  const Model model = find_model(text_setting(settings, "model"));
  for (const ModelOption& option : model.options) {
    if (option.affects == ModelOption::Affects::first_weights) keys.push_back(flag_of(option).substr(2));
  }
  return keys;
}

// Whether it still exists or not.
fs::path normal(const fs::path& path) {
  return (fs::weakly_canonical(fs::absolute(path)) / "").parent_path();
}

// A run's folder and its last checkpoint are one thing to --resume.
fs::path resume_key(const fs::path& path) {
  const fs::path full = normal(path);
  return full.filename() == kLastCheckpoint ? full.parent_path() : full;
}

// 0 and 0.0 are one value, and so are a float and the double that it was printed as.
bool is_same_value(const std::string& a, const std::string& b) {
  const auto first = parse_json<OrderedJson>(a);
  const auto second = parse_json<OrderedJson>(b);
  const bool are_fractions = first.is_number_float() && second.is_number_float();
  return first == second || (are_fractions && first.get<float>() == second.get<float>());
}

bool differs(const Progress& stored, const Settings& now, const std::string& key) {
  if (!stored.settings.contains(key) || is_same_value(stored.settings.at(key), now.at(key))) return false;
  if (key == "model")  // One model has several names.
    return model_named(text_setting(stored.settings, key)).name != model_named(text_setting(now, key)).name;
  if (!is_one_of(key, kPaths)) return true;
  const std::string before = text_setting(stored.settings, key);
  const std::string after = text_setting(now, key);
  if (before.empty() || after.empty()) return true;
  const fs::path as_then = normal(fs::path(stored.working_folder) / before);
  // A file may have moved, as it does into each job's scratch folder.
  return fs::exists(as_then) ? as_then != normal(after) : as_then.filename() != normal(after).filename();
}

StoredCheckpoint named_by_resume(const std::string& resume, bool even_unstable) {
  if (!fs::is_directory(resume)) return {resume, read_file(resume)};
  std::optional<StoredCheckpoint> newest = newest_checkpoint(resume, even_unstable);
  require(newest.has_value(), "--resume {} holds no {}, nor any other sound checkpoint", resume,
          kLastCheckpoint);
  return std::move(*newest);
}

}  // namespace

Checkpoint open(const StoredCheckpoint& stored) {
  return {io::parse_safetensors(stored.bytes, stored.name), stored.name};
}

// An epoch's row holds its time to the nanosecond, which no other run repeats. Before the first there is the
// id.
bool leads_to(const Progress& earlier, const Progress& later) {
  const size_t epochs = earlier.history.size();
  if (earlier.step > later.step || epochs > later.history.size()) return false;
  if (epochs == 0) return earlier.run_id != 0 && earlier.run_id == later.run_id;
  return figure(earlier.history.back(), "images_per_s") == figure(later.history[epochs - 1], "images_per_s");
}

std::optional<StoredCheckpoint> checkpoint_to_continue(const std::string& output, const std::string& resume,
                                                       bool even_unstable) {
  std::optional<StoredCheckpoint> own = newest_checkpoint(output, even_unstable);
  if (resume.empty() || (own && resume_key(resume) == normal(output))) return own;
  // An unstable checkpoint is a run's too, even where it is not to be continued.
  const std::optional<StoredCheckpoint> held = own ? own : newest_checkpoint(output, true);
  if (!held) return named_by_resume(resume, even_unstable);

  const Progress here = open(*held).progress();
  const bool is_own_file = normal(resume).parent_path() == normal(output);
  // The same command again is a requeue, except that a finished run may be taken back once more.
  const bool is_repeated = !here.resumed_from.empty() && resume_key(here.resumed_from) == resume_key(resume);
  if (own && is_repeated && !(is_own_file && has_finished(output))) return own;
  StoredCheckpoint named = named_by_resume(resume, even_unstable);
  const Progress there = open(named).progress();
  const bool is_behind = leads_to(there, here);
  // Naming one of the folder's own files is the one way to go back.
  const bool goes_back = is_behind && (!own || is_own_file);
  if (is_behind && !goes_back) return own;
  require(
      goes_back || leads_to(here, there),
      "--output {} holds another run than --resume {}; leave --resume out to continue it, or choose another "
      "--output",
      output, resume);
  return named;
}

Settings settings_to_inherit(const Progress& stored) {
  Settings settings = stored.settings;
  for (const char* key : kOfOneCommand) settings.erase(key);
  for (const char* key : kPaths) {
    const std::string path = text_setting(settings, key);
    const fs::path as_then = fs::path(stored.working_folder) / path;
    std::error_code absent;
    if (!path.empty() && fs::exists(as_then, absent) && normal(as_then) != normal(path))
      settings[key] = text_of(as_then.string());
  }
  return settings;
}

Settings comparable_settings(Settings settings) {
  for (const char* key : kPaths) {
    const std::string path = text_setting(settings, key);
    if (!path.empty()) settings[key] = text_of(normal(path).string());
  }
  for (const char* key : kOfOneCommand) settings.erase(key);
  for (const char* key : kOfTheHost) settings.erase(key);
  return settings;
}

std::string changed_training_flag(const Progress& stored, const Settings& now) {
  for (const auto& [key, value] : now) {
    // A resumed run keeps its global batch, and its data is checked by its content.
    const bool shapes_training = key != "epochs" && key != "patience" && key != "batch-size" &&
                                 !is_one_of(key, kOfOneCommand) && !is_one_of(key, kOfTheHost) &&
                                 !is_one_of(key, kPaths);
    if (shapes_training && differs(stored, now, key)) return key;
  }
  return "";
}

void review_changes(const Progress& stored, const Settings& now, const std::string& checkpoint) {
  for (const auto& [key, value] : now) {
    if (is_one_of(key, kOfOneCommand) || !differs(stored, now, key)) continue;
    const std::string& before = stored.settings.at(key);
    require(
        !is_one_of(key, kFixed),
        "{} was trained with --{} {}, and cannot be resumed with {}; choose another --output for a new run",
        checkpoint, key, before, value);
    require(!is_one_of(key, keys_of_the_start(now)),
            "{0} began with --{1} {2}, and {3} would have no effect on it; choose another --output for a new "
            "run, or leave --{1} out to continue this one",
            checkpoint, key, before, value);
    console::info("Changed: --{} was {}, and is now {}", key, before, value);
  }
}

}  // namespace kiln::train
