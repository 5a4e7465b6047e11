#include "train/figures.h"

#include <algorithm>

#include "base/check.h"

namespace kiln::train {

LogRow figures_of(const Tally& tally, std::span<const Term> terms) {
  LogRow figures{{"loss", tally.loss / tally.images}};
  for (const Term& term : terms) {
    const auto sum = tally.terms.find(term.name);
    const double mean = sum == tally.terms.end() ? NAN : sum->second / tally.images;
    figures.emplace_back(term.name, term.is_count ? 100 * mean : mean);
  }
  return figures;
}

LogRow figures_of(const TaskScoring& task, const data::Source& source, std::span<const Finding> findings) {
  const std::vector<std::string> names = task.scoring().names;
  const std::vector<double> scores = task.score(source, findings);
  require(scores.size() == names.size(), "the task names {} scores, and gave {}", names.size(),
          scores.size());
  LogRow figures;
  for (size_t i = 0; i < names.size(); ++i) figures.emplace_back(names[i], scores[i]);
  return figures;
}

void append(LogRow& row, std::string_view prefix, std::span<const LogRow::value_type> figures) {
  for (const auto& [name, value] : figures) row.emplace_back(std::string(prefix) + name, value);
}

std::string describe(std::span<const LogRow::value_type> figures) {
  std::string text;
  for (auto [name, value] : figures) {
    const bool is_accuracy = name.ends_with("top1") || name.ends_with("top5");
    if (is_accuracy) name.insert(name.size() - 1, "-");
    text += fmt::format("{}{} {:.{}f}", text.empty() ? "" : " ", name, value,
                        is_accuracy || name.ends_with("f1") || std::abs(value) >= 10 ? 2 : 4);
  }
  return text;
}

}  // namespace kiln::train
