// `kiln` with one more task: telling how far an image has been turned (Gidaris et al., 2018), which needs no
// labels. README.md walks through it.
#include <algorithm>

#include "kiln/command_line.h"
#include "kiln/task.h"

namespace {

using namespace kiln;

constexpr int kTurns = 4;

void turn_a_quarter(data::MutableView image) {
  const int last = image.width - 1;
  const auto swap = [&](uint8_t* a, uint8_t* b) { std::swap_ranges(a, a + image.channels, b); };
  for (int y = 0; y <= last; ++y) {
    for (int x = 0; x < y; ++x) swap(image.at(x, y), image.at(y, x));
  }
  for (int y = 0; y <= last; ++y) {
    for (int x = 0; x < last - x; ++x) swap(image.at(x, y), image.at(last - x, y));
  }
}

class Rotation : public Task {
 public:
  void configure(TaskSetup setup) override {
    setup.options.classes = kTurns;
    Task::configure(std::move(setup));
  }

  data::Dataset open(const data::DatasetOptions& options) override {
    data::DatasetOptions unlabelled = options;
    unlabelled.allow_unlabelled = true;
    return data::open_dataset(unlabelled);
  }

  std::vector<data::Field> fields() const override { return {data::Field::of<ClassTarget>()}; }

  void prepare(data::Original& original, const data::Sample& sample) const override {
    original.crop(sample.pixels);
    const auto turns = static_cast<int32_t>(original.random().below(kTurns));
    for (int i = 0; i < turns; ++i) turn_a_quarter(sample.pixels);
    sample.field<ClassTarget>(0)[0] = {.label = turns};
  }

  Loss loss(const Scope& scope, const TaskInputs& batch) const override {
    const ClassScores scores = cross_entropy(outputs(scope, batch.images)[0], batch.fields[0]);
    return {scores.loss, {{.name = "accuracy", .value = scores.top1, .is_count = true}}};
  }

  Scoring scoring() const override { return {.names = {"accuracy"}, .goal = "accuracy"}; }

  std::vector<Tensor> outputs(const Scope& scope, Tensor images) const override {
    return {setup().model.forward(scope, normalized(images), setup().options)};
  }

  // Keeps the guess and the truth.
  Finding interpret(std::span<const std::span<const float>> outputs,
                    const data::Sample& sample) const override {
    const auto guess = std::ranges::max_element(outputs[0]) - outputs[0].begin();
    return {static_cast<float>(guess), static_cast<float>(sample.field<ClassTarget>(0)[0].label)};
  }

  std::vector<double> score(const data::Source& /*source*/,
                            std::span<const Finding> findings) const override {
    const auto right =
        std::ranges::count_if(findings, [](const Finding& f) { return !f.empty() && f[0] == f[1]; });
    return {100.0 * static_cast<double>(right) / static_cast<double>(findings.size())};
  }
};

}  // namespace

int main(int argc, char** argv) {
  register_task("rotation", [] { return std::make_unique<Rotation>(); });
  return run_command_line(argc, argv);
}
