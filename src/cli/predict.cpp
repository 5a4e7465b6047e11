#include "base/log.h"
#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/execution_flags.h"
#include "cli/model_flags.h"
#include "data/file_list.h"

namespace kiln::cli {
namespace {

struct Flags {
  CheckpointFlags model;
  std::vector<std::string> files;
  int batch = 16;
  ExecutionFlags execution;
  bool json = false;
};

// An unreadable image is reported and fails the command, but does not cost the others their answers.
int predict(const Flags& flags) {
  const Execution execution = flags.execution.open();
  const train::TrainedModel model = flags.model.load();
  log::info("Device: {}", execution.description());
  const data::FileList images(flags.files);
  const train::Evaluation result =
      model.evaluate(images, {.batch_size = flags.batch, .cache_mb = 0}, execution);
  if (!execution.cluster.is_root()) return 0;
  for (int64_t i = 0; i < images.size(); ++i) {
    const Finding& finding = result.findings[i];
    if (!finding.empty()) fmt::print("{}\n", model.task->describe(finding, images.name(i), flags.json));
  }
  return result.bad_images > 0 ? 1 : 0;
}

}  // namespace

Command predict_command() {
  const auto flags = std::make_shared<Flags>();
  return {.name = "predict",
          .summary = "Print what a model finds in each image: for a classifier, the five likeliest classes",
          .example = "kiln predict --checkpoint runs/r50/best.safetensors --json cat.jpg dog.png",
          .groups =
              joined({flags->model.model_group(),
                      {"Prediction",
                       {{.names = "IMAGES", .target = &flags->files, .help = "Image files", .required = true},
                        {"-b,--batch-size", &flags->batch, "Images at a time", kBatchRange},
                        json_flag(flags->json)}},
                      flags->model.preprocessing_group(),
                      flags->execution.group()},
                     flags->model.task_groups()),
          .run = [flags] { return predict(*flags); }};
}

}  // namespace kiln::cli
