#include "tasks/classification/splits.h"

#include "graph/graph.h"
#include "tasks/classification/classifier.h"

namespace kiln::tasks {
namespace {

// The mean, over the views and the images, of each view's Kullback-Leibler divergence from the mean of all.
Tensor jensen_shannon(const std::vector<Tensor>& logits) {
  const auto views = static_cast<float>(logits.size());
  std::vector<Tensor> logs;
  Tensor total;
  for (const Tensor own : logits) {
    const Tensor probabilities = exp(logs.emplace_back(log_softmax(cast(own, DType::fp32))));
    total = total ? total + probabilities : probabilities;
  }
  const Tensor log_mean = log(clamp(total / views, 1e-7F, 1));
  Tensor divergence;
  for (const Tensor own : logs) {
    const Tensor term = exp(own) * (own - log_mean);
    divergence = divergence ? divergence + term : term;
  }
  return sum(divergence) / (views * static_cast<float>(logits[0].shape()[0]));
}

}  // namespace

std::vector<Flag> AugmentationSplits::flags() {
  return {{"--aug-splits",
           &count_,
           "Views of each image in a step: one clean, and the others augmented; 0 is off",
           {0, 8}},
          {"--jsd-loss,--jsd", &asks_for_agreement_,
           "Learn the label from the clean view, and have the others agree"},
          {"--split-bn", &splits_batch_norm_, "Give each augmented view batch norms of its own"},
          {"--resplit", &spares_clean_view_, "Do not erase in the clean view"}};
}

void AugmentationSplits::check() const {
  require(enabled() || !(asks_for_agreement_ || splits_batch_norm_ || spares_clean_view_),
          "--jsd-loss, --split-bn and --resplit need --aug-splits 2 or more");
}

std::vector<data::Field> AugmentationSplits::fields(data::ImageShape shape) const {
  return std::vector(enabled() ? count_ - 1 : 0,
                     data::Field{DType::uint8, {shape.height, shape.width, shape.channels}});
}

void AugmentationSplits::prepare(data::Original& original, const data::Sample& sample) const {
  std::vector views{sample.pixels};
  for (size_t i = 0; i < sample.fields.size(); ++i)
    views.push_back(data::MutableView::packed(sample.field<uint8_t>(i).data(), sample.pixels.shape()));
  original.crop_views(views, !spares_clean_view_);
}

std::vector<Tensor> AugmentationSplits::logits(const TaskSetup& setup, const Scope& scope,
                                               const std::vector<Tensor>& views) const {
  const int64_t batch = views[0].shape()[0];
  const Tensor together = splits_batch_norm_ ? Tensor() : logits_of(setup, scope, concat(views, 0));
  int& split = views[0].graph().options().batch_norm_split;
  std::vector<Tensor> all;
  for (split = 0; split < count_; ++split)
    all.push_back(together ? slice(together, 0, split * batch, (split + 1) * batch)
                           : logits_of(setup, scope, views[split]));
  split = 0;
  return all;
}

ClassScores AugmentationSplits::scores(const std::vector<Tensor>& logits, Tensor labels,
                                       const ClassLoss& loss) const {
  constexpr float kAgreementWeight = 12;
  ClassScores scores = class_loss(logits[0], labels, loss);
  if (asks_for_agreement_) {
    scores.loss = scores.loss + kAgreementWeight * jensen_shannon(logits);
    return scores;
  }
  for (const Tensor view : std::span(logits).subspan(1))
    scores.loss = scores.loss + class_loss(view, labels, loss).loss;
  scores.loss = scores.loss / static_cast<float>(count_);
  return scores;
}

}  // namespace kiln::tasks
