#include "base/console.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "cli/output_file.h"
#include "data/text.h"
#include "train/onnx_export.h"
#include "train/timm.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

struct ExportFlags {
  CheckpointFlags model;
  std::string output;
  std::string format;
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

void write_onnx(const ExportFlags& flags, const train::TrainedModel& model, bool names_the_file) {
  const fs::path file = names_the_file ? fs::path(flags.output) : fs::path(flags.output) / train::kOnnxFile;
  const std::string bytes = train::encode_onnx(model, KILN_VERSION);
  std::error_code error;
  fs::create_directories(fs::absolute(file).parent_path(), error);
  require(!error, "cannot create the folder of --output {}: {}", flags.output, error.message());
  check_output("--output", file, {".onnx", train::onnx_mark()});
  write_file(file, bytes);
  console::info("Wrote a {} of {} classes, for {} images, to {}", model.description.model.name,
                model.description.classes.size(), to_string(model.description.preprocessing.size),
                file.string());
}

void write_for_timm(const ExportFlags& flags, const train::TrainedModel& model) {
  for (const fs::path& target : {fs::path(flags.output), fs::path(flags.output) / train::kTimmWeights}) {
    if (is_same_file(target, flags.model.path()))
      throw UsageError("--output is where --checkpoint is; export to a folder of its own");
  }
  check_folder(flags.output);
  train::write_timm_folder(flags.output, model.description, model.weights);
  console::info("Wrote a {} of {} classes to {}", model.description.model.name,
                model.description.classes.size(), flags.output);
}

int export_model(const ExportFlags& flags) {
  const std::string extension = data::extension_of(flags.output);
  const bool names_the_file = extension == ".onnx";
  const bool is_onnx = flags.format == "onnx" || (flags.format.empty() && names_the_file);
  if (data::is_one_of(extension, {".safetensors", ".pt", ".pth", ".bin", ".tflite", ".engine"}) ||
      (names_the_file && !is_onnx)) {
    throw UsageError(
        fmt::format("--output {} is named as a file, and an export is a folder for timm, or an .onnx file "
                    "with --format onnx",
                    flags.output));
  }
  Cluster alone;
  const train::TrainedModel model =
      flags.model.load(alone, is_onnx ? CheckpointFlags::Use::serving : CheckpointFlags::Use::storing);
  require(model.task->traits().is_plain_classifier,
          "{} for the {} task; {} already holds its weights as safetensors",
          is_onnx ? "only classifiers go to ONNX, and this is a model" : "timm has no model",
          model.description.task, flags.model.path());
  is_onnx ? write_onnx(flags, model, names_the_file) : write_for_timm(flags, model);
  return 0;
}

}  // namespace

Command export_command() {
  const auto flags = std::make_shared<ExportFlags>();
  return {
      .name = "export",
      .summary = "Write a checkpoint's model as an ONNX file, or as a folder that timm loads",
      .example = "kiln export --checkpoint runs/r50 --output r50.onnx",
      .groups =
          {flags->model.model_group(),
           {"Export",
            {{.names = "--output",
              .target = &flags->output,
              .help = "Folder for timm's files or for model.onnx, or a file NAME.onnx",
              .required = true},
             {"--format", &flags->format, "[onnx for such a file, and otherwise timm]", {}, {"timm", "onnx"}},
             flags->model.class_names_flag(),
             flags->model.train_size_flag()}},
           flags->model.preprocessing_group()},
      .run = [flags] { return export_model(*flags); }};
}

}  // namespace kiln::cli
