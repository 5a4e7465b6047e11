#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/data_flags.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "cli/model_flags.h"
#include "data/transform.h"

namespace kiln::cli {
namespace {

struct Flags {
  CheckpointFlags model;
  std::vector<std::string> files;
  int batch = 16;
  ExecutionFlags execution;
  bool json = false;
};

struct Guess {
  int index;
  double probability;
};

std::vector<Guess> best_guesses(std::span<const float> logits) {
  constexpr size_t kGuesses = 5;
  const double maximum = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - maximum);
  require(std::isfinite(total),
          "the model's output is not finite; try --precision fp32, or an earlier checkpoint");
  std::vector<Guess> guesses(logits.size());
  for (int i = 0; i < std::ssize(logits); ++i) guesses[i] = {i, std::exp(logits[i] - maximum) / total};
  std::ranges::stable_sort(guesses, std::greater(), &Guess::probability);
  guesses.resize(std::min(kGuesses, guesses.size()));
  return guesses;
}

void print(const std::string& file, const std::vector<Guess>& guesses, const data::Classes& classes,
           bool json) {
  if (json) {
    Json top = Json::array();
    for (const Guess& guess : guesses) {
      top.push_back(
          {{"index", guess.index}, {"label", classes[guess.index]}, {"probability", guess.probability}});
    }
    return print_json({{"file", file}, {"top", top}});
  }
  fmt::print("{}\n", file);
  for (const Guess& guess : guesses)
    fmt::print("  {:6.2f}%  {}\n", 100 * guess.probability, classes[guess.index]);
}

// An unreadable image is reported and fails the command, but does not cost the others their answers.
int predict(const Flags& flags) {
  const Execution execution = flags.execution.open();
  const train::TrainedModel model = flags.model.load();
  const train::ModelCard& card = model.card;
  log::info("Device: {}", execution.description());
  const size_t batch = std::min<size_t>(flags.batch, flags.files.size());
  const Classifier classifier = card.classifier();
  const std::unique_ptr<Plan> plan =
      model.plan([&](int size) { return classifier.logits(size); }, static_cast<int>(batch), execution);

  const size_t image_bytes = card.preprocessing.shape().bytes();
  std::vector<uint8_t> pixels(batch * image_bytes);
  std::vector<const std::string*> loaded;
  int status = 0;
  for (const std::string& file : flags.files) {
    try {
      std::ranges::copy(data::load_image(file, card.preprocessing), &pixels[loaded.size() * image_bytes]);
      loaded.push_back(&file);
    } catch (const Error& error) {
      log::line(fmt::format("kiln: {}", error.what()));
      status = 1;
    }
    if (loaded.empty() || (loaded.size() < batch && &file != &flags.files.back())) continue;
    plan->submit(std::array<const void*, 1>{pixels.data()});
    plan->collect();
    for (size_t row = 0; row < loaded.size(); ++row) {
      const size_t classes = card.classes.size();
      print(*loaded[row], best_guesses(plan->output<float>(0).subspan(row * classes, classes)), card.classes,
            flags.json);
    }
    loaded.clear();
  }
  return status;
}

}  // namespace

Command predict_command() {
  const auto flags = std::make_shared<Flags>();
  return {.name = "predict",
          .summary = "Print the five likeliest classes of each image",
          .example = "kiln predict --checkpoint runs/r50/best.safetensors --json cat.jpg dog.png",
          .groups = {flags->model.model_group(),
                     {"Prediction",
                      {{.names = "IMAGES", .target = &flags->files, .help = "Image files", .required = true},
                       {"-b,--batch-size", &flags->batch, "Images at a time", kBatchRange},
                       json_flag(flags->json)}},
                     flags->model.preprocessing_group(),
                     flags->execution.group()},
          .run = [flags] { return predict(*flags); }};
}

}  // namespace kiln::cli
