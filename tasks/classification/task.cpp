// One label an image, learnt by cross-entropy.
#include "tasks/classification/task.h"

#include <algorithm>

#include "base/check.h"
#include "data/warn.h"
#include "ops/place_images.h"
#include "tasks/classification/classifier.h"
#include "tasks/classification/ranking.h"
#include "tasks/classification/splits.h"

namespace kiln::tasks {
namespace {

class Classification : public RankingTask {
 public:
  explicit Classification(float smoothing)
      : RankingTask({.is_plain_classifier = true, .takes_any_size = true, .holds_out_by_default = true}),
        smoothing_(smoothing) {}

  std::vector<Flag> training_flags() override {
    std::vector<Flag> flags{
        {"--smoothing", &smoothing_, "Label smoothing", {0, 1}},
        {"--smooth-val-loss", &smooth_validation_, "Apply it to the validation loss too"},
        class_weights_.flag(),
        {"--bce-loss", &is_binary_, "Train with a binary cross-entropy for each class"},
        {"--bce-target-thresh", &threshold_, "Its targets above this become 1, and the others 0", {0, 1}}};
    std::ranges::move(binary_.flags(), std::back_inserter(flags));
    std::ranges::move(splits_.flags(), std::back_inserter(flags));
    return flags;
  }

  std::vector<Flag> model_flags() override {
    return {{"--val-views",
             &views_,
             "Average an image's logits over 2 views, with its mirror, or 6, with shifts too [1]",
             {1, 6}}};
  }

  data::Dataset open(const data::DatasetOptions& options) override {
    splits_.check();
    if (!is_binary_ && (threshold_ || binary_.sums_classes || binary_.positive_weight))
      data::warn_on_first_rank(
          "--bce-target-thresh, --bce-sum and --bce-pos-weight have no effect without --bce-loss");
    data::Dataset dataset = Task::open(options);
    class_weights_.count(dataset);
    return dataset;
  }

  void configure(TaskSetup setup) override {
    const int views = views_.value_or(1);
    require(views <= 2 || views == 6, "--val-views is 1, 2 or 6, not {}", views);
    check_classifier(setup);
    loss_ = {.smoothing = smoothing_,
             .class_weights = class_weights_.of_samples(setup.classes),
             .is_binary = is_binary_,
             .threshold = threshold_,
             .positive_weight = static_cast<float>(binary_.positive_weight.value_or(1)),
             .sums_classes = binary_.sums_classes};
    Task::configure(std::move(setup));
  }

  std::vector<data::Field> fields() const override { return splits_.fields(setup().input_shape()); }

  void prepare(data::Original& original, const data::Sample& sample) const override {
    if (splits_.enabled() && original.augmentation() != nullptr) return splits_.prepare(original, sample);
    original.crop(sample.pixels);
  }

  Loss loss(const Scope& scope, const TaskInputs& batch) const override {
    std::vector views{normalized(batch.images, batch.mixes)};
    for (const Tensor view : batch.fields) views.push_back(normalized(view, batch.mixes));
    const ClassScores scores =
        splits_.enabled() ? splits_.scores(splits_.logits(setup(), scope, views), batch.labels, loss_)
                          : class_loss(logits_of(setup(), scope, views[0]), batch.labels, loss_);
    return {scores.loss, {{"top1", scores.top1, true}, {"top5", scores.top5, true}}};
  }

  Scoring scoring() const override {
    return {.names = {"loss", "top1", "top5", "balanced_accuracy", "macro_f1"},
            .goal = {"top1", Better::higher},
            .other_goals = {"loss", "top5", "balanced_accuracy", "macro_f1"},
            .goal_if_skewed = "balanced_accuracy"};
  }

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
    const MeansOverClasses means = means_over_classes(source, findings);
    return {accuracy.loss, accuracy.top1, accuracy.top5, means.recall, means.f1};
  }

 private:
  Tensor logits(const Scope& scope, Tensor images) const {
    return logits_of(setup(), scope, normalized(images));
  }

  float smoothing_;
  bool smooth_validation_ = false;
  std::optional<int> views_;
  bool is_binary_ = false;
  std::optional<double> threshold_;
  BinaryLossFlags binary_;
  ClassWeights class_weights_;
  AugmentationSplits splits_;
  ClassLoss loss_;
};

}  // namespace

std::unique_ptr<Task> classification(float smoothing) { return std::make_unique<Classification>(smoothing); }

void register_classification() {
  register_task("classification", [] { return classification(0.1F); });
}

}  // namespace kiln::tasks
