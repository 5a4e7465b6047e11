// Judges what a network has learnt: it is frozen, and each chosen layer feeds a linear classifier of its own.
#include "tasks/probe/task.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/check.h"
#include "tasks/classification/ranking.h"

namespace kiln::tasks {
namespace {

constexpr std::string_view kScope = "probe";

bool is_in_network(const std::string& parameter) { return !parameter.starts_with(kScope); }

class LinearProbe : public RankingTask {
 public:
  // It takes the whole images, of which counting showed the network a quarter at a time.
  LinearProbe()
      : RankingTask({.image_scale = 2,
                     .takes_any_size = true,
                     .is_frozen = is_in_network,
                     .holds_out_by_default = true}) {}

  std::vector<Flag> model_flags() override {
    return {{"--probe-layers", &layers_, "The layers to classify from [all that the model offers]"}};
  }

  void configure(TaskSetup setup) override {
    const std::vector<std::string>& offered = setup.model.layers_to_probe;
    require(!offered.empty(), "{} offers no layers to probe; to train a head alone, use --freeze",
            setup.model.name);
    if (layers_.empty()) layers_ = offered;
    for (const std::string& layer : layers_) {
      require(std::ranges::count(offered, layer) > 0, "--probe-layers: {} has no layer '{}'; it offers {}",
              setup.model.name, layer, fmt::join(offered, ", "));
      require(std::ranges::count(layers_, layer) == 1, "--probe-layers names '{}' twice", layer);
    }
    Task::configure(std::move(setup));
  }

  Loss loss(const Scope& scope, const TaskInputs& batch) const override {
    const std::vector<Tensor> all = logits(scope, normalized(batch.images, batch.mixes));
    Loss loss;
    for (size_t i = 0; i < all.size(); ++i) {
      const ClassScores scores = cross_entropy(all[i], batch.labels);
      loss.total = i == 0 ? scores.loss : loss.total + scores.loss;
      loss.terms.push_back({layers_[i] + "_top1", scores.top1, true});
    }
    loss.total = loss.total * (1.0F / static_cast<float>(all.size()));
    return loss;
  }

  // The first three are the mean loss and the best layer's accuracies.
  Scoring scoring() const override {
    Scoring scoring{{"loss", "top1", "top5"}, {"top1", Better::higher}, {"loss", "top5"}};
    for (const std::string& layer : layers_) scoring.names.push_back(layer + "_top1");
    return scoring;
  }

  std::vector<Tensor> outputs(const Scope& scope, Tensor images) const override {
    return logits(scope, normalized(images));
  }

  Finding interpret(std::span<const std::span<const float>> outputs,
                    const data::Sample& sample) const override {
    Finding finding;
    for (const std::span<const float> logits : outputs) Ranking::of(logits, sample.label).append_to(finding);
    return finding;
  }

  std::vector<double> score(const data::Source& source, std::span<const Finding> findings) const override {
    std::vector<Accuracy> accuracies;
    double loss = 0;
    for (size_t i = 0; i < layers_.size(); ++i)
      loss += accuracies.emplace_back(accuracy_of(source, findings, i)).loss;
    const Accuracy best = std::ranges::max(accuracies, {}, &Accuracy::top1);
    std::vector scores{loss / static_cast<double>(layers_.size()), best.top1, best.top5};
    for (const Accuracy& accuracy : accuracies) scores.push_back(accuracy.top1);
    return scores;
  }

 private:
  std::vector<Tensor> logits(const Scope& scope, Tensor input) const {
    const NamedTensors features = setup().model.features(scope, input, setup().options);
    std::vector<Tensor> all;
    all.reserve(layers_.size());
    for (const std::string& layer : layers_)
      all.push_back(Dense{setup().options.classes}(scope / kScope / layer, features.at(layer)));
    return all;
  }

  std::vector<std::string> layers_;
};

}  // namespace

void register_probe() {
  register_task("probe", [] { return std::make_unique<LinearProbe>(); });
}

}  // namespace kiln::tasks
