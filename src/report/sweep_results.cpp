#include "report/sweep_results.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <set>

#include "report/html.h"

namespace kiln::report {
namespace {

Cell number_or_text(const std::string& text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() && std::isfinite(number) ? Cell(number)
                                                                                           : Cell(text);
}

LogRow scores_of(const SweepRun& run) {
  if (run.record.history.empty()) return {};
  const std::string goal = run.goal().column;
  LogRow scores{{"epochs", figure(run.record.history.back(), "epoch")},
                {"best_epoch", figure(run.best(), "epoch")},
                {"best_" + goal, figure(run.best(), goal)}};
  for (const auto& [name, value] : run.record.history.back()) {
    const bool is_score =
        name.starts_with("train_") || name.starts_with("val_") || name.starts_with("ema_val_");
    if (is_score && !name.ends_with("_bad_images")) scores.emplace_back(name, value);
  }
  std::ranges::copy_if(run.record.test, std::back_inserter(scores),
                       [](const auto& cell) { return cell.first != "epoch"; });
  scores.emplace_back("seconds_training", run.seconds().back());
  return scores;
}

OverSeeds over_seeds(std::span<const SweepRun* const> runs,
                     const std::function<double(const SweepRun&)>& figure_of) {
  if (runs.empty()) return {};
  const auto count = static_cast<double>(runs.size());
  double mean = 0;
  double squares = 0;
  for (const SweepRun* run : runs) mean += figure_of(*run) / count;
  for (const SweepRun* run : runs) squares += std::pow(figure_of(*run) - mean, 2);
  return {mean, runs.size() > 1 ? std::sqrt(squares / (count - 1)) : NAN};
}

}  // namespace

std::string describe(const Variation& variation) {
  std::string text;
  for (const auto& [key, value] : variation)
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", key, value);
  return text.empty() ? "all runs" : text;
}

std::string describe(const OverSeeds& figure) {
  return format_number(figure.mean) +
         (std::isnan(figure.deviation) ? "" : fmt::format(" ± {:.2g}", figure.deviation));
}

LogRow SweepRun::best() const {
  const RunGoal own = goal();
  const LogRow* found = nullptr;
  for (const LogRow& row : record.history) {
    const double score = figure(row, own.column);
    if (std::isfinite(score) && (found == nullptr || own.prefers(score, figure(*found, own.column))))
      found = &row;
  }
  return found != nullptr ? *found : LogRow();
}

double SweepRun::test_score() const {
  const std::string column = goal().column;
  const size_t prefix = column.find("val_");
  return prefix == std::string::npos ? NAN : figure(record.test, "test_" + column.substr(prefix + 4));
}

std::vector<double> SweepRun::seconds() const {
  std::vector<double> sums;
  sums.reserve(record.history.size());
  for (const LogRow& row : record.history)
    sums.push_back((sums.empty() ? 0 : sums.back()) + figure(row, "seconds_training"));
  return sums;
}

Table table_of_runs(std::span<const SweepRun> runs) {
  constexpr const char* kStatuses[] = {"unfinished", "finished", "diverged", "failed"};
  std::vector<LogRow> scores(runs.size());
  std::ranges::transform(runs, scores.begin(), scores_of);
  const std::vector<std::string> figures = columns_of(scores);
  Table table;
  for (const auto& [key, value] : runs[0].variation) table.columns.push_back(key);
  table.columns.insert(table.columns.end(), {"seed", "status"});
  for (const std::string& name : figures)
    table.columns.push_back(std::ranges::count(table.columns, name) > 0 ? name + "_done" : name);
  table.columns.emplace_back("folder");
  for (size_t i = 0; i < runs.size(); ++i) {
    std::vector<Cell>& cells = table.rows.emplace_back();
    for (const auto& [key, value] : runs[i].variation) cells.push_back(number_or_text(value));
    cells.insert(cells.end(),
                 {static_cast<double>(runs[i].seed), kStatuses[static_cast<int>(runs[i].status)]});
    for (const std::string& name : figures) cells.emplace_back(figure(scores[i], name));
    cells.emplace_back(runs[i].folder);
  }
  return table;
}

std::string why_not_comparable(std::span<const SweepRun> runs) {
  std::set<std::string> kinds;
  for (const SweepRun& run : runs) {
    const auto data = std::ranges::find(run.record.facts, "Data", &Facts::value_type::first);
    if (run.status != SweepRun::Status::finished || data == run.record.facts.end()) continue;
    kinds.insert(
        fmt::format("{} with {}", run.goal().column, data->second.substr(0, data->second.find(';'))));
  }
  return kinds.size() < 2 ? "" : fmt::format("the runs were not scored alike: {}", fmt::join(kinds, "; "));
}

std::vector<SweepGroup> ranked_groups(std::span<const SweepRun> runs) {
  std::vector<SweepGroup> groups;
  bool higher_is_better = true;
  for (const SweepRun& run : runs) {
    auto group = std::ranges::find(groups, run.variation, &SweepGroup::variation);
    if (group == groups.end()) group = groups.insert(group, {run.variation});
    ++group->runs;
    group->diverged += run.status == SweepRun::Status::diverged ? 1 : 0;
    if (run.status != SweepRun::Status::finished || run.record.history.empty()) continue;
    group->finished.push_back(&run);
    higher_is_better = run.goal().higher_is_better;
  }
  for (SweepGroup& group : groups) {
    group.best =
        over_seeds(group.finished, [](const SweepRun& run) { return figure(run.best(), run.goal().column); });
    group.last = over_seeds(group.finished, [](const SweepRun& run) {
      return figure(run.record.history.back(), run.goal().column);
    });
    group.test = over_seeds(group.finished, &SweepRun::test_score);
    group.seconds = over_seeds(group.finished, [](const SweepRun& run) { return run.seconds().back(); });
  }
  std::ranges::stable_sort(groups, {}, [&](const SweepGroup& group) {
    const double score = std::isnan(group.best.mean) ? 0 : group.best.mean;
    return std::tuple(std::isnan(group.best.mean), group.diverged > 0, higher_is_better ? -score : score);
  });
  return groups;
}

}  // namespace kiln::report
