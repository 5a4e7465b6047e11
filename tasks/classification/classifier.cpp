#include "tasks/classification/classifier.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/check.h"
#include "base/suggest.h"
#include "data/class_counts.h"
#include "data/text.h"

namespace kiln::tasks {
namespace {

float parse_class_weight(std::string_view text) {
  text = data::trim(text);
  float weight = -1;
  require(
      std::from_chars(text.begin(), text.end(), weight).ptr == text.end() && weight >= 0 && weight <= 1e9F,
      "--class-weights takes 'balanced', a number for each class, or NAME=NUMBER; '{}' is no number from 0 "
      "up",
      text);
  return weight;
}

}  // namespace

void check_classifier(const TaskSetup& setup) {
  require(setup.options.classes > 0, "the model has no classifier; train one with --initial-checkpoint");
  require(bool(setup.model.forward), "{} is a model for --task {}, and gives no logits", setup.model.name,
          setup.model.task);
}

Tensor logits_of(const TaskSetup& setup, const Scope& scope, Tensor input) {
  const Tensor logits = setup.model.forward(scope, input, setup.options);
  const Shape expected{input.shape()[0], setup.options.classes};
  require(logits.shape() == expected, "the model returned {}, and logits must be {}",
          to_string(logits.shape()), to_string(expected));
  (scope / "loss").enter();
  return logits;
}

std::vector<Flag> BinaryLossFlags::flags() {
  return {
      {"--bce-sum", &sums_classes, "Sum the binary cross-entropy over the classes, in place of its mean"},
      {"--bce-pos-weight", &positive_weight, "Its factor on the classes that an image has [1]", {0, 1e9}}};
}

Flag ClassWeights::flag() {
  return {"--class-weights", &words_,
          "Weigh the classes in the loss: 'balanced', a number for each, or NAME=NUMBER for some"};
}

void ClassWeights::count(const data::Dataset& dataset) {
  if (words_.empty()) return;
  counts_ = data::class_counts(*dataset.train, dataset.classes.size());
  images_ = dataset.train->size();
}

bool ClassWeights::is_balanced() const {
  return words_.size() == 1 && data::lowercase(words_[0]) == "balanced";
}

std::vector<float> ClassWeights::as_given(const data::Classes& classes) const {
  std::vector<float> in_order;
  std::vector<float> by_name(classes.size(), 1);
  bool has_names = false;
  for (const std::string_view word : words_) {
    // A class's name may hold a comma.
    const bool is_one_name = std::ranges::count(word, '=') == 1;
    for (const std::string_view item : is_one_name ? std::vector{word} : data::parts_of(word, ",")) {
      const size_t equals = item.rfind('=');
      if (equals == std::string_view::npos) {
        in_order.push_back(parse_class_weight(item));
        continue;
      }
      const std::string_view name = data::trim(item.substr(0, equals));
      const auto found = std::ranges::find(classes, data::composed(name), data::composed);
      require(found != classes.end(), "--class-weights: there is no class '{}'{}", name,
              suggestion(name, classes));
      by_name[found - classes.begin()] = parse_class_weight(item.substr(equals + 1));
      has_names = true;
    }
  }
  if (in_order.empty()) return by_name;
  require(!has_names, "--class-weights takes either a number for each class or NAME=NUMBER, not both");
  require(in_order.size() == classes.size(), "--class-weights has {} number(s), and the data has {} classes",
          in_order.size(), classes.size());
  return in_order;
}

std::vector<float> ClassWeights::of_samples(const data::Classes& classes) const {
  if (counts_.empty()) return {};
  std::vector<float> weights(counts_.size());
  std::ranges::transform(counts_, weights.begin(),
                         [](int64_t count) { return 1 / static_cast<float>(std::max<int64_t>(count, 1)); });
  if (!is_balanced()) weights = as_given(classes);
  const double total = std::inner_product(counts_.begin(), counts_.end(), weights.begin(), 0.0);
  require(total > 0, "--class-weights gives every image the weight 0");
  for (float& weight : weights) weight *= static_cast<float>(static_cast<double>(images_) / total);
  return weights;
}

std::vector<float> ClassWeights::of_positives(const data::Classes& classes) const {
  if (counts_.empty()) return {};
  if (!is_balanced()) return as_given(classes);
  std::vector<float> weights(counts_.size());
  std::ranges::transform(counts_, weights.begin(), [&](int64_t count) {
    return static_cast<float>(std::max<int64_t>(images_ - count, 1)) /
           static_cast<float>(std::max<int64_t>(count, 1));
  });
  return weights;
}

}  // namespace kiln::tasks
