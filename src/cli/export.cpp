#include "base/console.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "train/timm.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

struct ExportFlags {
  CheckpointFlags model;
  std::string output;
};

// 0 if it is no export.
int version_of_export(const fs::path& weights) {
  try {
    const train::Checkpoint file(io::read_safetensors(weights), weights);
    return file.description() && !file.has_training_state()
               ? std::stoi(file.file().metadata.at("kiln.version"))
               : 0;
  } catch (const std::exception&) {
    return 0;
  }
}

// The files that go with an earlier export's weights are its own. Other weights would be taken for the
// folder's.
void check_folder(const fs::path& folder) {
  if (!fs::is_directory(folder)) return;
  const int export_version = version_of_export(folder / train::kTimmWeights);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path name = entry.path().filename();
    const bool is_written =
        name == train::kTimmWeights || name == train::kTimmConfig || name == train::kTimmClassMap;
    // Version 1's exports had no class map, so one beside them is the user's.
    const bool is_own = export_version >= (name == train::kTimmClassMap ? 2 : 1);
    if (is_written ? is_own : name.extension() != ".safetensors") continue;
    throw UsageError(
        fmt::format("--output holds {}, which is not an earlier export's; export to a folder of its own",
                    entry.path().string()));
  }
}

int export_model(const ExportFlags& flags) {
  const train::TrainedModel model = flags.model.load();
  require(model.task->traits().is_plain_classifier,
          "timm has no model for the {} task; {} already holds its weights as safetensors",
          model.description.task, flags.model.path());
  for (const fs::path& target : {fs::path(flags.output), fs::path(flags.output) / train::kTimmWeights}) {
    if (fs::exists(target) && fs::equivalent(target, flags.model.path()))
      throw UsageError("--output is where --checkpoint is; export to a folder of its own");
  }
  check_folder(flags.output);
  train::write_timm_folder(flags.output, model.description, model.weights);
  console::info("Wrote a {} of {} classes to {}", model.description.model.name,
                model.description.classes.size(), flags.output);
  return 0;
}

}  // namespace

Command export_command() {
  const auto flags = std::make_shared<ExportFlags>();
  return {.name = "export",
          .summary = "Write a checkpoint's model as a folder that timm loads",
          .example = "kiln export --checkpoint runs/r50/best.safetensors --output r50-timm",
          .groups = {flags->model.model_group(),
                     {"Export",
                      {{.names = "--output",
                        .target = &flags->output,
                        .help = "Folder for model.safetensors and config.json",
                        .required = true}}},
                     flags->model.preprocessing_group()},
          .run = [flags] { return export_model(*flags); }};
}

}  // namespace kiln::cli
