#include <set>

#include "base/console.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/execution_flags.h"
#include "cli/model_flags.h"
#include "cli/output_file.h"
#include "data/codecs.h"
#include "data/decoder.h"
#include "data/file_list.h"
#include "data/workers.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

struct PredictFlags {
  CheckpointFlags model;
  std::vector<std::string> files;
  std::string image_root;
  std::string results;
  std::string pictures;
  int batch = 16;
  ExecutionFlags execution;
  bool json = false;
};

std::unique_ptr<data::Source> images_of(const PredictFlags& flags, const Task& task) {
  const auto* format = task.as<OwnFormat>();
  if (flags.files.size() > 1 || format == nullptr || !format->recognizes(flags.files[0]))
    return std::make_unique<data::FileList>(flags.files);
  return task.open_for_evaluation(
      {.data = flags.files[0], .image_root = flags.image_root, .allow_unlabelled = true});
}

// Images from different folders may share a name.
std::vector<std::string> picture_names(const data::Source& images) {
  std::set<std::string> taken;
  std::vector<std::string> names(images.size());
  for (int64_t i = 0; i < images.size(); ++i) {
    std::string stem = fs::path(images.name(i)).stem();
    while (!taken.insert(stem).second) stem += fmt::format("-{}", i + 1);
    names[i] = stem + ".png";
  }
  return names;
}

const OwnFormat& result_format(const Task& task) {
  const auto* format = task.as<OwnFormat>();
  if (format == nullptr) fail("--results: this model's task has no result format; use --json");
  return *format;
}

// An earlier file of results starts as this one does, or is one of no findings.
void check_results(const PredictFlags& flags, const OwnFormat& format, const data::Source& images,
                   const std::string& results) {
  constexpr size_t kTellingBytes = 14;
  const std::string blank = format.results(images, std::vector<Finding>(images.size()));
  std::error_code absent;
  const bool is_blank =
      fs::file_size(flags.results, absent) == blank.size() && read_file(flags.results) == blank;
  check_output("--results", flags.results, {.mark = is_blank ? "" : results.substr(0, kTellingBytes)});
}

void check_outputs(const PredictFlags& flags, const Task& task, const data::Source& images) {
  if (!flags.results.empty()) check_results(flags, result_format(task), images, "");
  if (flags.pictures.empty()) return;
  require(task.can_draw(), "--draw: this model's task has nothing to draw");
  for (int64_t i = 0; i < images.size(); ++i) {
    if (is_same_file(flags.pictures, fs::absolute(images.name(i)).parent_path()))
      throw UsageError(fmt::format("--draw names the folder of {}; give it one of its own", images.name(i)));
  }
  std::error_code error;
  fs::create_directories(flags.pictures, error);
  require(!error, "cannot create the folder --draw {}: {}", flags.pictures, error.message());
  for (const std::string& name : picture_names(images))
    check_output("--draw", fs::path(flags.pictures) / name, png_kind("predict"));
}

void draw(const train::TrainedModel& model, const data::Source& images, std::span<const Finding> findings,
          const fs::path& folder) {
  data::Preprocessing in_color = model.description.preprocessing;
  in_color.channels = 3;
  const std::vector<std::string> names = picture_names(images);
  data::parallel_for(images.size(), data::choose_workers(0), [&](int /*worker*/, int64_t i) {
    if (findings[i].empty()) return;
    data::Decoder decoder(in_color);
    decoder.open(images, i);
    const data::ImageView pixels = decoder.decode_all();
    data::Image picture;
    const data::MutableView canvas = picture.reset(pixels.shape());
    data::copy(pixels, canvas);
    model.task->draw(findings[i], canvas);
    write_file(folder / names[i], marked_png(data::encode_png(canvas), "predict"));
  });
  console::info("Drew the findings into {}", folder.string());
}

// An unreadable image is reported and fails the command, but does not cost the others their answers.
int predict(const PredictFlags& flags) {
  const Execution execution = flags.execution.open();
  const train::TrainedModel model = flags.model.load();
  const std::unique_ptr<data::Source> images = images_of(flags, *model.task);
  if (execution.cluster.is_root()) check_outputs(flags, *model.task, *images);
  console::info("Device: {}", execution.description());
  const train::Evaluation result =
      model.evaluate(*images, {.batch_size = flags.batch, .cache_mb = 0}, execution);
  if (!execution.cluster.is_root()) return 0;
  for (int64_t i = 0; i < images->size(); ++i) {
    const Finding& finding = result.findings[i];
    if (!finding.empty()) fmt::print("{}\n", model.task->describe(finding, images->name(i), flags.json));
  }
  if (!flags.results.empty()) {
    const OwnFormat& format = result_format(*model.task);
    const std::string results = format.results(*images, result.findings);
    check_results(flags, format, *images, results);
    write_file(flags.results, results);
  }
  if (!flags.pictures.empty()) draw(model, *images, result.findings, flags.pictures);
  return result.bad_images > 0 ? 1 : 0;
}

}  // namespace

Command predict_command() {
  const auto flags = std::make_shared<PredictFlags>();
  return {
      .name = "predict",
      .summary = "Print what a model finds in each image: for a classifier, the five likeliest classes",
      .example = "kiln predict --checkpoint runs/r50/best.safetensors --json cat.jpg dog.png",
      .groups = joined(
          {flags->model.model_group(),
           {"Prediction",
            {{.names = "IMAGES",
              .target = &flags->files,
              .help = "Image files, or a file in the task's own format, such as COCO's",
              .required = true},
             {"-b,--batch-size", &flags->batch, "Images at a time", kBatchRange},
             {"--image-root", &flags->image_root,
              "Folder that a COCO file's paths are relative to [near the file]"},
             {"--results", &flags->results, "Also write this file for the evaluator of that format"},
             {"--draw", &flags->pictures, "Also draw the findings on each image, as a PNG in this folder"},
             json_flag(flags->json)}},
           flags->model.preprocessing_group(),
           flags->execution.group()},
          flags->model.task_groups()),
      .run = [flags] { return predict(*flags); }};
}

}  // namespace kiln::cli
