#include "tasks/classification/ranking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/check.h"
#include "base/json.h"

namespace kiln::tasks {

Ranking Ranking::of(std::span<const float> logits, int32_t label, double smoothing) {
  const float maximum = std::ranges::max(logits);
  const double sum = std::accumulate(logits.begin(), logits.end(), 0.0);
  if (!std::isfinite(sum)) return {.loss = NAN};

  Ranking ranking;
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const int count = std::min(kGuesses, static_cast<int>(logits.size()));
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](int a, int b) { return logits[a] > logits[b] || (logits[a] == logits[b] && a < b); });
  for (int i = 0; i < count; ++i) ranking.guesses[i] = {order[i], logits[order[i]]};
  double others = 0;
  for (const int other : std::span(order).subspan(count)) others += std::exp(logits[other] - maximum);
  ranking.others = static_cast<float>(others);
  if (label == kNoLabel) return ranking;

  const double log_total = maximum - std::log(ranking.probability(ranking.guesses[0]));
  const double mean = sum / static_cast<double>(logits.size());
  ranking.loss = static_cast<float>(log_total - std::lerp(double{logits[label]}, mean, smoothing));
  return ranking;
}

// A float holds every class index exactly.
void Ranking::append_to(Finding& finding) const {
  finding.insert(finding.end(), {loss, others});
  for (const Guess& guess : guesses)
    finding.insert(finding.end(), {static_cast<float>(guess.index), guess.logit});
}

Ranking Ranking::read(const Finding& finding, size_t number) {
  const float* next = &finding.at(number * kSize);
  Ranking ranking{.loss = *next++, .others = *next++};
  for (Guess& guess : ranking.guesses) guess = {static_cast<int>(*next++), *next++};
  return ranking;
}

double Ranking::probability(const Guess& guess) const {
  const auto weight = [&](const Guess& each) {
    return each.index == kNoLabel ? 0 : std::exp(double{each.logit} - guesses[0].logit);
  };
  double total = others;
  for (const Guess& each : guesses) total += weight(each);
  return weight(guess) / total;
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

std::string RankingTask::describe(const Finding& finding, const std::string& file, bool json) const {
  const Ranking ranking = answer(finding);
  require(!std::isnan(ranking.loss),
          "the model's output is not finite; try --precision fp32, or an earlier checkpoint");
  OrderedJson top = OrderedJson::array();
  std::string text = file;
  for (const Ranking::Guess& guess : ranking.guesses) {
    if (guess.index == kNoLabel) break;
    const std::string& label = setup().classes[guess.index];
    top.push_back({{"index", guess.index}, {"label", label}, {"probability", ranking.probability(guess)}});
    text += fmt::format("\n  {:6.2f}%  {}", 100 * ranking.probability(guess), label);
  }
  return json ? text_of({{"file", file}, {"top", top}}) : text;
}

std::optional<ClassGuess> RankingTask::guess(const Finding& finding) const {
  const Ranking ranking = answer(finding);
  const Ranking::Guess& first = ranking.guesses[0];
  return first.index == kNoLabel ? std::nullopt
                                 : std::optional(ClassGuess{first.index, ranking.probability(first)});
}

std::vector<RankingTask::Counts> RankingTask::counts_by_class(const data::Source& source,
                                                              std::span<const Finding> findings) const {
  std::vector<Counts> counts(setup().classes.size());
  for (int64_t index = 0; index < std::ssize(findings); ++index) {
    const int32_t label = source.label(index);
    if (label == kNoLabel) continue;
    const Ranking ranking = findings[index].empty() ? Ranking() : answer(findings[index]);
    counts[label].images += 1;
    counts[label].top1 += ranking.has_in_top(1, label) ? 1 : 0;
    counts[label].top5 += ranking.has_in_top(Ranking::kGuesses, label) ? 1 : 0;
    if (const int first = ranking.guesses[0].index; first != kNoLabel) counts[first].guessed += 1;
  }
  return counts;
}

RankingTask::MeansOverClasses RankingTask::means_over_classes(const data::Source& source,
                                                              std::span<const Finding> findings) const {
  MeansOverClasses sums{};
  MeansOverClasses classes{};
  for (const auto& [images, right, top5, guessed] : counts_by_class(source, findings)) {
    sums.recall += images > 0 ? right / images : 0;
    classes.recall += images > 0 ? 1 : 0;
    sums.f1 += right > 0 ? 2 * right / (images + guessed) : 0;
    classes.f1 += images + guessed > 0 ? 1 : 0;
  }
  return {100 * sums.recall / classes.recall, 100 * sums.f1 / classes.f1};
}

Table RankingTask::per_class(const data::Source& source, std::span<const Finding> findings) const {
  const std::vector<Counts> counts = counts_by_class(source, findings);
  Table table{{"class", "images", "top1", "top5", "precision"}};
  for (size_t i = 0; i < counts.size(); ++i) {
    const auto& [images, top1, top5, guessed] = counts[i];
    table.rows.push_back(
        {setup().classes[i], images, 100 * top1 / images, 100 * top5 / images, 100 * top1 / guessed});
  }
  return table;
}

Table RankingTask::per_image(const data::Source& source, std::span<const Finding> findings) const {
  const auto name_of = [&](int32_t index) { return index == kNoLabel ? "" : setup().classes[index]; };
  Table table{{"file", "label", "prediction", "probability", "correct", "loss"}};
  for (int64_t index = 0; index < std::ssize(findings); ++index) {
    const int32_t label = source.label(index);
    const Ranking ranking = findings[index].empty() ? Ranking{.loss = NAN} : answer(findings[index]);
    const Ranking::Guess& first = ranking.guesses[0];
    table.rows.push_back({source.name(index), name_of(label), name_of(first.index),
                          ranking.probability(first), ranking.has_in_top(1, label) ? 1.0 : 0.0,
                          double{ranking.loss}});
  }
  return table;
}

}  // namespace kiln::tasks
