// One label an image, learnt by cross-entropy.
#include "tasks/classification/task.h"

#include "base/check.h"
#include "ops/place_images.h"
#include "tasks/classification/ranking.h"

namespace kiln::tasks {
namespace {

class Classification : public RankingTask {
 public:
  explicit Classification(float smoothing)
      : RankingTask({.is_plain_classifier = true, .takes_any_size = true}), smoothing_(smoothing) {}

  std::vector<Flag> training_flags() override {
    return {{"--smoothing", &smoothing_, "Label smoothing", {0, 1}},
            {"--smooth-val-loss", &smooth_validation_, "Apply it to the validation loss too"}};
  }

  std::vector<Flag> model_flags() override {
    return {{"--val-views",
             &views_,
             "Average an image's logits over 2 views, with its mirror, or 6, with shifts too [1]",
             {1, 6}}};
  }

  void configure(TaskSetup setup) override {
    const int views = views_.value_or(1);
    require(views <= 2 || views == 6, "--val-views is 1, 2 or 6, not {}", views);
    require(setup.options.classes > 0, "the model has no classifier; train one with --initial-checkpoint");
    require(bool(setup.model.forward), "{} is a model for --task {}, and gives no logits", setup.model.name,
            setup.model.task);
    Task::configure(std::move(setup));
  }

  Loss loss(const Scope& scope, const TaskInputs& batch) const override {
    const ClassScores scores =
        cross_entropy(logits(scope, batch.images, batch.mixes), batch.labels, smoothing_);
    return {scores.loss, {{"top1", scores.top1, true}, {"top5", scores.top5, true}}};
  }

  Scoring scoring() const override { return {{"loss", "top1", "top5"}, {"top1", Better::higher}}; }

  std::vector<Tensor> outputs(const Scope& scope, Tensor images) const override {
    if (views_.value_or(1) == 1) return {logits(scope, images)};
    const auto with_mirror = [&](int shift) {
      const auto view = [&](ImagePlacement placement) {
        return cast(logits(scope, place_images(images, placement)), DType::fp32);
      };
      const Tensor plain = view({.right = shift, .down = shift});
      return (plain + view({.right = -shift, .down = shift, .flip = 1})) / 2;
    };
    const Tensor centred = with_mirror(0);
    return {views_ == 2 ? centred : centred / 2 + (with_mirror(1) + with_mirror(-1)) / 4};
  }

  Finding interpret(std::span<const std::span<const float>> outputs,
                    const data::Sample& sample) const override {
    Finding finding;
    Ranking::of(outputs[0], sample.label, smooth_validation_ ? smoothing_ : 0).append_to(finding);
    return finding;
  }

  std::vector<double> score(const data::Source& source, std::span<const Finding> findings) const override {
    const Accuracy accuracy = accuracy_of(source, findings);
    return {accuracy.loss, accuracy.top1, accuracy.top5};
  }

 private:
  Tensor logits(const Scope& scope, Tensor images, Tensor mixes = {}) const {
    const Tensor logits = setup().model.forward(scope, normalized(images, mixes), setup().options);
    const Shape expected{images.shape()[0], setup().options.classes};
    require(logits.shape() == expected, "the model returned {}, and logits must be {}",
            to_string(logits.shape()), to_string(expected));
    (scope / "loss").enter();
    return logits;
  }

  float smoothing_;
  bool smooth_validation_ = false;
  std::optional<int> views_;
};

}  // namespace

std::unique_ptr<Task> classification(float smoothing) { return std::make_unique<Classification>(smoothing); }

void register_classification() {
  register_task("classification", [] { return classification(0.1F); });
}

}  // namespace kiln::tasks
