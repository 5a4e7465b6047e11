#include "base/log.h"
#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "cli/model_flags.h"
#include "train/figures.h"

namespace kiln::cli {
namespace {

struct Flags {
  CheckpointFlags model;
  data::DatasetOptions dataset;
  data::LoaderOptions loader{.mode = data::Mode::evaluation, .batch_size = 64};
  ExecutionFlags execution;
  bool json = false;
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

int evaluate(const Flags& flags) {
  const Execution execution = flags.execution.open();
  const train::TrainedModel model = flags.model.load();
  const std::unique_ptr<data::Source> source = model.task->open_for_evaluation(flags.dataset);
  log::info("Device: {}", execution.description());
  const train::Evaluation result = model.evaluate(*source, flags.loader, execution);
  if (execution.cluster.is_root())
    print(train::figures_of(*model.task, *source, result.findings), result, flags.json);
  return 0;
}

}  // namespace

Command eval_command() {
  const auto flags = std::make_shared<Flags>();
  return {.name = "eval",
          .summary = "Score a checkpoint on labelled images",
          .example = "kiln eval --checkpoint runs/r50/best.safetensors --data imagenet/val --json",
          .groups = joined({flags->model.model_group(),
                            dataset_flags(flags->dataset, Splits::one),
                            {"Evaluation",
                             {{"-b,--batch-size", &flags->loader.batch_size, "Images per rank", kBatchRange},
                              json_flag(flags->json)}},
                            flags->model.preprocessing_group(),
                            loader_flags(flags->loader),
                            flags->execution.group()},
                           flags->model.task_groups()),
          .run = [flags] { return evaluate(*flags); }};
}

}  // namespace kiln::cli
