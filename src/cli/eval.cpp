#include "base/console.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "cli/model_flags.h"
#include "cli/output_file.h"
#include "report/csv.h"
#include "train/figures.h"

namespace kiln::cli {
namespace {

struct EvalFlags {
  CheckpointFlags model;
  data::DatasetOptions dataset;
  data::LoaderOptions loader{.mode = data::Mode::evaluation, .batch_size = 64};
  ExecutionFlags execution;
  bool json = false;
  std::string per_class_csv;
  std::string per_image_csv;
};

void print(const train::LogRow& scores, const train::Evaluation& result, bool json) {
  if (json) {
    Json answer{{"images", result.findings.size()}};
    for (const auto& [name, value] : scores) answer[name] = value;
    answer["bad"] = result.bad_images;
    return print_json(answer);
  }
  fmt::print("{} images: {}\n", result.findings.size(), train::describe(scores));
  if (result.bad_images > 0) fmt::print("{} could not be read, and count as wrong\n", result.bad_images);
}

// A table of no findings has the header by which an earlier one is known.
void check_csv(std::string_view flag, const std::string& path, const EvalFlags& flags,
               const std::function<Table()>& blank) {
  if (path.empty()) return;
  for (const std::string& input :
       {flags.dataset.data, flags.dataset.class_file, std::string(flags.model.path())}) {
    if (is_same_file(path, input))
      throw UsageError(fmt::format("{} {} is one of this command's inputs", flag, path));
  }
  const Table header{blank().columns};
  require(!header.columns.empty(), "this model's task has no such table to write to {}", path);
  check_output(flag, path, {".csv", report::csv_of(header)});
}

int evaluate(const EvalFlags& flags) {
  const Execution execution = flags.execution.open();
  if (is_same_file(flags.per_class_csv, flags.per_image_csv) && !is_stream(flags.per_class_csv))
    throw UsageError("--per-class-csv and --per-image-csv name the same file");
  const train::TrainedModel model = flags.model.load();
  data::DatasetOptions dataset = flags.dataset;
  dataset.timm_order = model.is_from_timm;
  const std::unique_ptr<data::Source> source = model.task->open_for_evaluation(dataset);
  const Task& task = *model.task;
  if (execution.cluster.is_root()) {
    if (model.training_fingerprint == data::fingerprint(*source))
      console::warn("these are the very images that the model was trained on; new ones will score lower");
    const std::vector<Finding> none(source->size());
    check_csv("--per-class-csv", flags.per_class_csv, flags, [&] { return task.per_class(*source, none); });
    check_csv("--per-image-csv", flags.per_image_csv, flags, [&] { return task.per_image(*source, none); });
  }
  console::info("Device: {}", execution.description());
  const train::Evaluation result = model.evaluate(*source, flags.loader, execution);
  if (!execution.cluster.is_root()) return 0;
  print(train::figures_of(task, *source, result.findings), result, flags.json);
  if (!flags.per_class_csv.empty())
    write_file(flags.per_class_csv, report::csv_of(task.per_class(*source, result.findings)));
  if (!flags.per_image_csv.empty())
    write_file(flags.per_image_csv, report::csv_of(task.per_image(*source, result.findings)));
  return 0;
}

}  // namespace

Command eval_command() {
  const auto flags = std::make_shared<EvalFlags>();
  return {.name = "eval",
          .summary = "Score a checkpoint on labelled images",
          .example = "kiln eval --checkpoint runs/r50/best.safetensors --data imagenet/val --json",
          .groups = joined(
              {flags->model.model_group(),
               dataset_flags(flags->dataset, Splits::one),
               {"Evaluation",
                {{"-b,--batch-size", &flags->loader.batch_size, "Images per rank", kBatchRange},
                 flags->model.train_size_flag(),
                 json_flag(flags->json),
                 {"--per-class-csv", &flags->per_class_csv, "Write each class's scores to this file"},
                 {"--per-image-csv", &flags->per_image_csv, "Write each image's prediction to this file"}}},
               flags->model.preprocessing_group(),
               loader_flags(flags->loader),
               flags->execution.group()},
              flags->model.task_groups()),
          .run = [flags] { return evaluate(*flags); }};
}

}  // namespace kiln::cli
