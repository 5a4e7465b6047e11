#include <cstring>
#include <set>

#include "base/console.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/execution_flags.h"
#include "cli/model_flags.h"
#include "cli/output_file.h"
#include "cli/prediction_output.h"
#include "data/codecs.h"
#include "data/decoder.h"
#include "data/file_list.h"
#include "data/text.h"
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
  data::LoaderOptions loader{.batch_size = 16};
  ExecutionFlags execution;
  PredictionFormats formats;
};

std::unique_ptr<data::Source> images_of(const PredictFlags& flags, const Task& task) {
  const auto* format = task.as<OwnFormat>();
  if (flags.files.size() > 1 || format == nullptr || !format->recognizes(flags.files[0]))
    return data::images_named_by(flags.files, flags.image_root);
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
  for (const std::string& input : flags.files) {
    if (is_same_file(flags.formats.csv, input))
      throw UsageError(fmt::format("--csv {} is one of this command's inputs", input));
  }
  flags.formats.check(task);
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

// If no image can be read, the input was most likely mistyped.
void spare_earlier_answers(const PredictFlags& flags, const std::string& image, const std::string& fault) {
  for (const std::string& path : {flags.formats.csv, flags.formats.npy, flags.results}) {
    require(path.empty() || is_stream(path) || !fs::exists(path),
            "no image could be read ({}: {}), so {} stays as it was", image, fault, path);
  }
}

// Writes each image's answer as it comes, and returns how many were bad. Only `kept` grows with the images.
int64_t stream_answers(const PredictFlags& flags, const train::TrainedModel& model,
                       const data::Source& images, const Execution& execution, std::vector<Finding>* kept) {
  train::Predictor predictor(model, images, flags.loader, flags.formats.needs_features(), execution);
  std::optional<PredictionOutput> output;
  if (execution.cluster.is_root())
    output.emplace(flags.formats, *model.task, images.size(), predictor.feature_count());
  const auto total = static_cast<double>(images.size());
  const Stopwatch watch;
  console::Progress progress;
  int64_t bad = 0;
  std::string fault;
  predictor.run([&](int64_t index, const train::Prediction& prediction) {
    output->write(images.name(index), prediction);
    bad += prediction.fault.empty() ? 0 : 1;
    if (index == 0) fault = prediction.fault;
    if (kept != nullptr) kept->push_back(prediction.finding);
    const auto done = static_cast<double>(index + 1);
    const double rate = done / watch.seconds();
    progress.show(fmt::format("{} {} of {}, {:.0f} img/s, {} left", console::format_share(done, total),
                              index + 1, images.size(), rate,
                              console::format_duration((total - done) / rate)));
  });
  if (output && bad == images.size()) spare_earlier_answers(flags, images.name(0), fault);
  if (output) output->commit();
  console::info("Predicted {} image(s) in {}{}", images.size() - bad,
                console::format_duration(watch.seconds()),
                bad > 0 ? fmt::format("; {} more could not be read", bad) : "");
  return bad;
}

// An unreadable image fails the command, but only after the others have had their answers.
int predict(const PredictFlags& flags) {
  const Execution execution = flags.execution.open();
  const train::TrainedModel model = flags.model.load(execution.cluster, CheckpointFlags::Use::serving);
  const std::unique_ptr<data::Source> images = images_of(flags, *model.task);
  if (execution.cluster.is_root()) check_outputs(flags, *model.task, *images);
  console::info("Device: {}", execution.description());
  std::vector<Finding> findings;
  const bool needs_all = !flags.results.empty() || !flags.pictures.empty();
  const int64_t bad = stream_answers(flags, model, *images, execution, needs_all ? &findings : nullptr);
  if (!execution.cluster.is_root()) return 0;

  if (!flags.results.empty()) {
    const OwnFormat& format = result_format(*model.task);
    const std::string results = format.results(*images, findings);
    check_results(flags, format, *images, results);
    write_file(flags.results, results);
  }
  if (!flags.pictures.empty()) draw(model, *images, findings, flags.pictures);
  return bad > 0 ? 1 : 0;
}

// Images follow --features too, so it can take a value only where that cannot be one.
Arguments with_features_file(std::vector<std::string> words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const bool has_value = words[i].starts_with("--features=");
    const std::string value = has_value                                          ? words[i]
                              : words[i] == "--features" && i + 1 < words.size() ? words[i + 1]
                                                                                 : "";
    if (data::extension_of(value) == ".npy") words[i].insert(std::strlen("--features"), "-npy");
  }
  return {std::move(words)};
}

}  // namespace

Command predict_command() {
  const auto flags = std::make_shared<PredictFlags>();
  return {
      .name = "predict",
      .summary = "Print what a model finds in each image: for a classifier, the five likeliest classes",
      .example = "kiln predict --checkpoint runs/r50 --csv predictions.csv photos/",
      .groups = joined(
          {flags->model.model_group(),
           {"Prediction",
            {{.names = "IMAGES",
              .target = &flags->files,
              .help = "Image files, folders or lists, or a file in the task's own format, such as COCO's",
              .required = true},
             {"-b,--batch-size", &flags->loader.batch_size, "Images at a time", kBatchRange},
             workers_flag(flags->loader.workers),
             flags->model.class_names_flag(),
             flags->model.train_size_flag(),
             {"--image-root", &flags->image_root,
              "Folder that a list's or COCO file's paths are relative to [near the file]"},
             {"--results", &flags->results, "Also write this file for the evaluator of that format"},
             {"--draw", &flags->pictures, "Also draw the findings on each image, as a PNG in this folder"}}},
           {"Output", flags->formats.flags()},
           flags->model.preprocessing_group(),
           flags->execution.group()},
          flags->model.task_groups()),
      .run = [flags] { return predict(*flags); },
      .translate = with_features_file};
}

}  // namespace kiln::cli
