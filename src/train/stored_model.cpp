#include "train/stored_model.h"

#include <algorithm>
#include <cctype>

#include "base/console.h"
#include "data/classes.h"
#include "train/flat_tensors.h"
#include "train/run_folder.h"
#include "train/timm.h"

namespace kiln::train {
namespace {

namespace fs = std::filesystem;

fs::path weights_file(const fs::path& path) {
  if (!fs::is_directory(path)) return path;
  for (const char* name : {kBestCheckpoint, kLastCheckpoint, kTimmWeights}) {
    if (fs::exists(path / name)) return path / name;
  }
  fail("{} holds neither timm's {} nor a checkpoint of kiln's", path.string(), kTimmWeights);
}

// The number of classes and of channels show in the shapes of the last and the first layer.
ModelDescription guess_description(const Checkpoint& checkpoint, const std::string& name) {
  require(!name.empty(), "{} does not say which model it holds; name it with --model", checkpoint.name());
  const Model model = find_model(name);
  const auto extent = [&](const std::string& tensor, size_t axis) -> int64_t {
    const auto found = checkpoint.file().tensors.find(tensor);
    const bool has_axis = found != checkpoint.file().tensors.end() && axis < found->second.shape.size();
    return has_axis ? found->second.shape[axis] : 0;
  };
  const int64_t outputs = extent(model.head + ".weight", 0);
  const int classes =
      outputs > 0 && outputs <= data::kMaxClasses ? static_cast<int>(outputs) : model.default_classes;
  ModelDescription description = usual_description(model);
  description.options = timm_options(model.name);
  description.classes = data::numbered_classes(classes);
  const std::unique_ptr<Task> task = make_task(model.task);
  configure(*task, description);
  if (extent(first_layer(layout_of(*task)) + ".weight", 1) == 1) description.preprocessing.channels = 1;
  if (!model.tag.empty()) {
    console::info(
        "Input:  a bare file has no settings, so {} takes {} pixels and --crop-pct {}; a config.json beside "
        "it would give the tag's",
        name, to_string(description.preprocessing.size), description.preprocessing.crop_pct);
  }
  return description;
}

// Replaces each tensor by the one whose name has `prefix` in front, and drops the rest.
void keep_under(io::TensorFile& file, std::string_view prefix) {
  decltype(file.tensors) kept;
  for (auto& [name, tensor] : file.tensors) {
    if (name.starts_with(prefix)) kept[name.substr(prefix.size())] = std::move(tensor);
  }
  file.tensors = std::move(kept);
}

// DistributedDataParallel, torch.compile and their like put a name of their own before every tensor's.
void unwrap(io::TensorFile& file) {
  constexpr std::string_view kCompiled = "_orig_mod.";  // It may also wrap each block.
  decltype(file.tensors) plain;
  for (auto& [stored, tensor] : file.tensors) {
    std::string name = stored;
    for (size_t at = 0; (at = name.find(kCompiled)) != std::string::npos;) name.erase(at, kCompiled.size());
    plain[name] = std::move(tensor);
  }
  file.tensors = std::move(plain);

  const auto first_part = [](std::string_view name) { return name.substr(0, name.find('.') + 1); };
  while (!file.tensors.empty()) {
    const std::string wrapper(first_part(file.tensors.begin()->first));
    for (const auto& [name, tensor] : file.tensors) {
      if (wrapper.empty() || !name.starts_with(wrapper)) return;
      // With no named layer below it, it is a layer itself, as in a file of one stage.
      const std::string_view below = first_part(std::string_view(name).substr(wrapper.size()));
      if (below.empty() || std::isdigit(static_cast<unsigned char>(below[0])) != 0) return;
    }
    keep_under(file, wrapper);
  }
}

}  // namespace

bool is_scored_by_average(const Progress& progress) {
  return !progress.history.empty() && std::ranges::any_of(progress.history.back(), [](const auto& cell) {
    return cell.first.starts_with("ema_val_");
  });
}

StoredModel read_stored_model(const fs::path& path, const std::string& model, WhichWeights which) {
  const fs::path file = weights_file(path);
  io::TensorFile tensors = io::read_safetensors(file);
  const Checkpoint facts({.metadata = tensors.metadata}, file);
  const bool is_of_run = facts.description() && facts.has_training_state();
  const Progress progress = is_of_run ? facts.progress() : Progress();
  const bool is_best = file.filename() == kBestCheckpoint || tensors.metadata.contains(kBestMark);
  const bool takes_average = which == WhichWeights::average ||
                             (which == WhichWeights::usual && is_best && is_scored_by_average(progress));
  if (takes_average) {
    keep_under(tensors, kAveragePrefix);
    require(!tensors.tensors.empty(), "--use-ema: {} was trained without --model-ema-decay", file.string());
  }
  if (!tensors.metadata.contains("kiln.version")) unwrap(tensors);
  const std::string origin = fmt::format(
      "the {} in {}{}",
      takes_average ? "EMA"
      : is_of_run   ? "live weights"
                    : "weights",
      file.string(), is_of_run ? fmt::format(", after {} epoch(s)", progress.history.size()) : "");

  Checkpoint checkpoint(std::move(tensors), file);
  std::optional<ModelDescription> description = checkpoint.description();
  const bool is_from_timm = !description;
  if (const fs::path config = file.parent_path() / kTimmConfig;
      file.filename() == kTimmWeights && fs::exists(config)) {
    description = read_timm_config(config, description);
  }
  if (!description) description = guess_description(checkpoint, model);
  return {std::move(checkpoint), std::move(*description), origin, is_from_timm};
}

}  // namespace kiln::train
