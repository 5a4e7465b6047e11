#include "base/console.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "cli/model_flags.h"
#include "cli/output_file.h"
#include "cli/validation_flags.h"
#include "data/subset.h"
#include "data/warn.h"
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
  bool only_held_out = false;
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

// The images that the model's run validated on, if it held them out of this very `source`.
std::optional<std::vector<int64_t>> held_out_of(const data::Source& source, const train::TrainedModel& model,
                                                Cluster& cluster) {
  data::SplitOptions split;
  train::apply_settings(model.training_settings, split_flags(split));
  if (split.share == 0) return std::nullopt;
  data::Parting parting = data::part_by_class(source, split);
  const data::Subset kept = data::subset_of(source, std::move(parting.kept));
  // This may read every image, so one rank does it for all.
  bool is_same = cluster.is_root() && model.training_fingerprint == data::fingerprint(kept) &&
                 model.split_fingerprint.still_holds(data::split_fingerprint(
                     data::images_fingerprint(kept), data::subset_of(source, parting.held)));
  cluster.broadcast(std::as_writable_bytes(std::span(&is_same, 1)));
  if (!is_same) return std::nullopt;
  return std::move(parting.held);
}

std::unique_ptr<data::Source> to_score(std::unique_ptr<data::Source> source, const train::TrainedModel& model,
                                       const EvalFlags& flags, Cluster& cluster) {
  std::optional<std::vector<int64_t>> held = held_out_of(*source, model, cluster);
  if (flags.only_held_out) {
    if (!held)
      fail("--held-out: the checkpoint records no images held out of {}, or that data has changed since",
           flags.dataset.data);
    return std::make_unique<data::Subset>(std::move(source), std::move(*held));
  }
  if (held) {
    data::warn_on_first_rank(
        "the model was trained on all but {} of these images, so the score is too good; --held-out scores "
        "those alone",
        held->size());
  }
  return source;
}

int evaluate(const EvalFlags& flags) {
  const Execution execution = flags.execution.open();
  if (is_same_file(flags.per_class_csv, flags.per_image_csv) && !is_stream(flags.per_class_csv))
    throw UsageError("--per-class-csv and --per-image-csv name the same file");
  const train::TrainedModel model = flags.model.load(execution.cluster, CheckpointFlags::Use::scoring);
  data::DatasetOptions dataset = flags.dataset;
  dataset.timm_order = model.is_from_timm;
  dataset.holds_out = flags.only_held_out;
  const std::unique_ptr<data::Source> source =
      to_score(model.task->open_for_evaluation(dataset), model, flags, execution.cluster);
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
                 {"--held-out", &flags->only_held_out,
                  "Score only the images of --data that the run held out for validation"},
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
