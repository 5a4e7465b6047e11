// Any number of labels an image, each learnt by a binary cross-entropy.
#include "tasks/multi_label/task.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/json.h"
#include "graph/graph.h"
#include "tasks/classification/classifier.h"
#include "tasks/multi_label/scores.h"

namespace kiln::tasks {
namespace {

data::DatasetOptions with_several_labels(data::DatasetOptions options) {
  options.multi_label = true;
  return options;
}

// Of the values that are not NaN.
double mean_over_tags(std::span<const TagScores> tags, const auto& score) {
  double sum = 0;
  double count = 0;
  for (const TagScores& tag : tags) {
    const double value = std::invoke(score, tag);
    sum += std::isnan(value) ? 0 : value;
    count += std::isnan(value) ? 0 : 1;
  }
  return sum / count;
}

class MultiLabel : public Task {
 public:
  MultiLabel()
      : Task({.is_plain_classifier = true,
              .takes_any_size = true,
              .holds_out_by_default = true,
              .mixes_fields = true,
              .is_multi_label = true}) {}

  std::vector<Flag> training_flags() override {
    std::vector<Flag> flags = binary_.flags();
    flags.insert(flags.end(), {class_weights_.flag(),
                               {"--smoothing", &smoothing_, "Label smoothing", {0, 1}},
                               {"--bce-loss", &asks_for_binary_loss_, "This task has no other"}});
    return flags;
  }

  data::Dataset open(const data::DatasetOptions& options) override {
    data::Dataset dataset = Task::open(with_several_labels(options));
    class_weights_.count(dataset);
    return dataset;
  }

  std::unique_ptr<data::Source> open_for_evaluation(const data::DatasetOptions& options) const override {
    return Task::open_for_evaluation(with_several_labels(options));
  }

  void configure(TaskSetup setup) override {
    check_classifier(setup);
    positive_weights_ = class_weights_.of_positives(setup.classes);
    positive_weights_.resize(setup.options.classes, 1);
    for (float& weight : positive_weights_) weight *= static_cast<float>(binary_.positive_weight.value_or(1));
    Task::configure(std::move(setup));
  }

  std::vector<data::Field> fields() const override { return {{DType::fp32, {setup().options.classes}}}; }

  void prepare(data::Original& original, const data::Sample& sample) const override {
    original.crop(sample.pixels);
    for (const int32_t tag : original.source().tags(sample.index)) sample.field<float>(0)[tag] = 1;
  }

  void invent(Random& /*random*/, const data::Sample& sample) const override {
    sample.field<float>(0)[0] = 1;
  }

  // Smoothing is timm's, which suits few tags among many classes.
  Loss loss(const Scope& scope, const TaskInputs& batch) const override {
    const Tensor logits = cast(logits_of(setup(), scope, normalized(batch.images, batch.mixes)), DType::fp32);
    const auto classes = static_cast<float>(logits.channels());
    const Tensor targets = batch.fields[0] * (1 - smoothing_) + smoothing_ / classes;
    const Tensor weights = logits.graph().constant({DType::fp32, {logits.channels()}},
                                                   std::as_bytes(std::span(positive_weights_)));
    const Tensor losses = weights * targets * softplus(-logits) + (1 - targets) * softplus(logits);
    return {binary_.sums_classes ? mean(losses) * classes : mean(losses)};
  }

  Scoring scoring() const override {
    return {{"loss", "map", "f1", "macro_f1"}, {"map", Better::higher}, {"loss", "f1", "macro_f1"}};
  }

  std::vector<Tensor> outputs(const Scope& scope, Tensor images) const override {
    return {logits_of(setup(), scope, normalized(images))};
  }

  Finding interpret(std::span<const std::span<const float>> outputs,
                    const data::Sample& /*sample*/) const override {
    return {outputs[0].begin(), outputs[0].end()};
  }

  std::vector<double> score(const data::Source& source, std::span<const Finding> findings) const override {
    double loss = 0;
    double readable = 0;
    for (int64_t i = 0; i < std::ssize(findings); ++i) {
      if (findings[i].empty()) continue;
      loss += tag_loss(findings[i], source.tags(i));
      readable += 1;
    }
    const std::vector<TagScores> tags = tag_scores(source, findings, setup().classes.size());
    TagScores all;
    for (const TagScores& tag : tags)
      all = {all.images + tag.images, all.found + tag.found, all.right + tag.right};
    return {loss / readable, mean_over_tags(tags, &TagScores::average_precision), all.f1(),
            mean_over_tags(tags, &TagScores::f1)};
  }

  std::string describe(const Finding& finding, const std::string& file, bool json) const override {
    constexpr size_t kListed = 5;
    require(std::isfinite(std::reduce(finding.begin(), finding.end())),
            "the model's output is not finite; try --precision fp32, or an earlier checkpoint");
    std::vector<int> order(finding.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int tag) { return finding[tag]; });
    OrderedJson top = OrderedJson::array();
    std::string text = file;
    for (size_t place = 0; place < order.size() && (place < kListed || asserts_tag(finding[order[place]]));
         ++place) {
      const int tag = order[place];
      const double probability = 1 / (1 + std::exp(-double{finding[tag]}));
      if (place < kListed)
        top.push_back({{"index", tag}, {"label", setup().classes[tag]}, {"probability", probability}});
      text += fmt::format("\n  {:6.2f}%  {}", 100 * probability, setup().classes[tag]);
    }
    return json ? text_of({{"file", file}, {"top", top}, {"labels", names_of(found_in(finding))}}) : text;
  }

  Table per_class(const data::Source& source, std::span<const Finding> findings) const override {
    Table table{{"class", "images", "ap", "f1", "precision", "recall"}};
    for (const TagScores& tag : tag_scores(source, findings, setup().classes.size()))
      table.rows.push_back({setup().classes[table.rows.size()], tag.images, tag.average_precision, tag.f1(),
                            tag.precision(), tag.recall()});
    return table;
  }

  Table per_image(const data::Source& source, std::span<const Finding> findings) const override {
    const auto listed = [&](std::span<const int32_t> tags) {
      return fmt::to_string(fmt::join(names_of(tags), ";"));
    };
    Table table{{"file", "labels", "prediction", "correct", "loss"}};
    for (int64_t i = 0; i < std::ssize(findings); ++i) {
      const std::vector<int32_t> found = found_in(findings[i]);
      const bool is_bad = findings[i].empty();
      table.rows.push_back({source.name(i), listed(source.tags(i)), listed(found),
                            !is_bad && std::ranges::equal(found, source.tags(i)) ? 1.0 : 0.0,
                            is_bad ? NAN : tag_loss(findings[i], source.tags(i))});
    }
    return table;
  }

 private:
  static std::vector<int32_t> found_in(const Finding& finding) {
    std::vector<int32_t> tags;
    for (int32_t tag = 0; tag < std::ssize(finding); ++tag) {
      if (asserts_tag(finding[tag])) tags.push_back(tag);
    }
    return tags;
  }

  std::vector<std::string> names_of(std::span<const int32_t> tags) const {
    std::vector<std::string> names(tags.size());
    std::ranges::transform(tags, names.begin(), [&](int32_t tag) { return setup().classes[tag]; });
    return names;
  }

  float smoothing_ = 0;
  bool asks_for_binary_loss_ = true;
  BinaryLossFlags binary_;
  ClassWeights class_weights_;
  std::vector<float> positive_weights_;
};

}  // namespace

void register_multi_label() {
  register_task("multi-label", [] { return std::make_unique<MultiLabel>(); });
}

}  // namespace kiln::tasks
