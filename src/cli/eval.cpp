#include "base/log.h"
#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "cli/model_flags.h"
#include "train/evaluator.h"

namespace kiln::cli {
namespace {

struct Flags {
  CheckpointFlags model;
  data::DatasetOptions dataset;
  data::LoaderOptions loader{.mode = data::Mode::evaluation, .batch_size = 64};
  ExecutionFlags execution;
  bool json = false;
};

void print(const train::Evaluation& result, bool json) {
  const train::Tally& tally = result.tally;
  const auto images = static_cast<int64_t>(tally.images);
  if (json) {
    return print_json({{"images", images},
                       {"top1", tally.top1_percent()},
                       {"top5", tally.top5_percent()},
                       {"loss", result.mean_loss()},
                       {"bad", result.bad_images}});
  }
  fmt::print("{} images: top-1 {:.2f}, top-5 {:.2f}, loss {:.4f}\n", images, tally.top1_percent(),
             tally.top5_percent(), result.mean_loss());
  if (result.bad_images > 0) fmt::print("{} could not be read, and count as wrong\n", result.bad_images);
}

int evaluate(const Flags& flags) {
  const Execution execution = flags.execution.open();
  const train::TrainedModel model = flags.model.load();
  const std::unique_ptr<data::Source> source = data::open_for_evaluation(flags.dataset, model.card.classes);
  log::info("Device: {}", execution.description());

  data::LoaderOptions loader = flags.loader;
  loader.preprocessing = model.card.preprocessing;
  loader.batch_size = static_cast<int>(std::min<int64_t>(loader.batch_size, source->size()));
  const Classifier classifier = model.card.classifier();
  const std::unique_ptr<Plan> plan =
      model.plan([&](int batch) { return classifier.scores(batch, 0); }, loader.batch_size, execution);
  const train::Evaluation result = train::Evaluator(*source, loader, execution).run({&plan, 1})->front();
  if (execution.cluster.is_root()) print(result, flags.json);
  return 0;
}

}  // namespace

Command eval_command() {
  const auto flags = std::make_shared<Flags>();
  return {.name = "eval",
          .summary = "Score a checkpoint on labelled images",
          .example = "kiln eval --checkpoint runs/r50/best.safetensors --data imagenet/val --json",
          .groups = {flags->model.model_group(),
                     dataset_flags(flags->dataset, Splits::one),
                     {"Evaluation",
                      {{"-b,--batch-size", &flags->loader.batch_size, "Images per rank", kBatchRange},
                       json_flag(flags->json)}},
                     flags->model.preprocessing_group(),
                     loader_flags(flags->loader),
                     flags->execution.group()},
          .run = [flags] { return evaluate(*flags); }};
}

}  // namespace kiln::cli
