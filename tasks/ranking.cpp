#include "tasks/ranking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/check.h"
#include "base/json.h"

namespace kiln::tasks {

Ranking Ranking::of(std::span<const float> logits, int32_t label, double smoothing) {
  const float maximum = std::ranges::max(logits);
  double exponentials = 0;
  double sum = 0;
  for (const float logit : logits) {
    exponentials += std::exp(logit - maximum);
    sum += logit;
  }
  if (!std::isfinite(sum)) return {.loss = NAN};

  Ranking ranking;
  const double log_total = maximum + std::log(exponentials);
  if (label != kNoLabel) {
    const double mean = sum / static_cast<double>(logits.size());
    ranking.loss = static_cast<float>(log_total - std::lerp(double{logits[label]}, mean, smoothing));
  }
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const int count = std::min(kGuesses, static_cast<int>(logits.size()));
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](int a, int b) { return logits[a] > logits[b] || (logits[a] == logits[b] && a < b); });
  for (int i = 0; i < count; ++i)
    ranking.guesses[i] = {order[i], static_cast<float>(std::exp(logits[order[i]] - log_total))};
  return ranking;
}

// A float holds every class index exactly.
void Ranking::append_to(Finding& finding) const {
  finding.push_back(loss);
  for (const Guess& guess : guesses)
    finding.insert(finding.end(), {static_cast<float>(guess.index), guess.probability});
}

Ranking Ranking::read(const Finding& finding, size_t number) {
  const float* next = &finding.at(number * kSize);
  Ranking ranking{.loss = *next++};
  for (Guess& guess : ranking.guesses) guess = {static_cast<int>(*next++), *next++};
  return ranking;
}

bool Ranking::has_in_top(int count, int32_t label) const {
  return label != kNoLabel && std::ranges::count(std::span(guesses).first(count), label, &Guess::index) > 0;
}

Accuracy accuracy_of(const data::Source& source, std::span<const Finding> findings, size_t number) {
  Accuracy sums{};
  double readable = 0;
  for (int64_t index = 0; index < std::ssize(findings); ++index) {
    if (findings[index].empty()) continue;
    const Ranking ranking = Ranking::read(findings[index], number);
    readable += 1;
    sums.loss += ranking.loss;
    sums.top1 += ranking.has_in_top(1, source.label(index)) ? 1 : 0;
    sums.top5 += ranking.has_in_top(Ranking::kGuesses, source.label(index)) ? 1 : 0;
  }
  const auto images = static_cast<double>(findings.size());
  return {sums.loss / readable, 100 * sums.top1 / images, 100 * sums.top5 / images};
}

std::string describe_ranking(const Ranking& ranking, const data::Classes& classes, const std::string& file,
                             bool json) {
  require(!std::isnan(ranking.loss),
          "the model's output is not finite; try --precision fp32, or an earlier checkpoint");
  OrderedJson top = OrderedJson::array();
  std::string text = file;
  for (const auto& [index, probability] : ranking.guesses) {
    if (index == kNoLabel) break;
    top.push_back({{"index", index}, {"label", classes[index]}, {"probability", probability}});
    text += fmt::format("\n  {:6.2f}%  {}", 100 * probability, classes[index]);
  }
  return json ? text_of({{"file", file}, {"top", top}}) : text;
}

}  // namespace kiln::tasks
