#include <algorithm>

#include "report/chart.h"
#include "report/sweep_results.h"

namespace kiln::report {
namespace {

bool is_rate(const Variation::value_type& varied) {
  return varied.first == "lr" || varied.first == "lr-base";
}

// The groups that differ in their rate alone, the best first.
struct RateFamily {
  std::string name;
  std::vector<const SweepGroup*> groups;
};

std::vector<RateFamily> families_of(std::span<const SweepGroup> groups) {
  std::vector<RateFamily> families;
  for (const SweepGroup& group : groups) {
    if (group.finished.empty()) continue;
    Variation others = group.variation;
    std::erase_if(others, is_rate);
    auto family = std::ranges::find(families, describe(others), &RateFamily::name);
    if (family == families.end()) family = families.insert(family, {describe(others), {}});
    family->groups.push_back(&group);
  }
  return families;
}

// As the run recorded it, which may be its rule's default.
double rate_of(const SweepGroup& group) {
  const std::map<std::string, std::string>& settings = group.finished[0]->record.settings;
  for (const char* key : {"lr", "lr-base"}) {
    if (settings.contains(key) && settings.at(key) != "null")
      return std::strtod(settings.at(key).c_str(), nullptr);
  }
  return NAN;
}

Html lines_card(const std::string& title, std::vector<Series> lines, const Across& across) {
  std::erase_if(lines, [](const Series& line) { return line.points.empty(); });
  return lines.empty() ? Html() : card(title, line_chart(lines, across));
}

Html score_by_rate(std::span<const RateFamily> families, const std::string& goal) {
  std::vector<Series> lines;
  for (const RateFamily& family : families) {
    Series line{family.name, lines.size(), {}};
    for (const SweepGroup* group : family.groups) {
      if (rate_of(*group) > 0 && std::isfinite(group->best.mean))
        line.points.push_back({rate_of(*group), group->best.mean});
    }
    std::ranges::sort(line.points, {}, &Series::Point::x);
    lines.push_back(std::move(line));
  }
  return lines_card("best " + goal + " by rate", std::move(lines), {.name = "rate", .is_logarithmic = true});
}

// The mean over the seeds, epoch by epoch.
std::vector<Series::Point> mean_curve(const SweepGroup& group, const std::string& column, bool by_time) {
  std::vector<Series::Point> points(group.finished[0]->record.history.size(), {0, 0});
  const auto count = static_cast<double>(group.finished.size());
  for (const SweepRun* run : group.finished) {
    const std::vector<double> seconds = run->seconds();
    points.resize(std::min(points.size(), seconds.size()));
    for (size_t epoch = 0; epoch < points.size(); ++epoch) {
      const LogRow& row = run->record.history[epoch];
      points[epoch].x += (by_time ? seconds[epoch] : figure(row, "step")) / count;
      points[epoch].value += figure(row, column.empty() ? run->goal().column : column) / count;
    }
  }
  std::erase_if(points, [](const Series::Point& point) { return !std::isfinite(point.x + point.value); });
  return points;
}

// An empty column is each run's goal.
Html curves(std::span<const RateFamily> families, const std::string& title, const std::string& column) {
  Html cards;
  for (const bool by_time : {false, true}) {
    std::vector<Series> lines;
    for (const RateFamily& family : families)
      lines.push_back({describe(family.groups[0]->variation), lines.size(),
                       mean_curve(*family.groups[0], column, by_time)});
    cards += lines_card(title + (by_time ? " by seconds of training" : " by step"), std::move(lines),
                        by_time ? Across{"second", 0} : Across{"step", 1});
  }
  return cards;
}

Table table_of_groups(std::span<const SweepGroup> groups) {
  const bool has_test =
      std::ranges::any_of(groups, [](const SweepGroup& group) { return !std::isnan(group.test.mean); });
  Table table;
  for (const auto& [key, value] : groups[0].variation) table.columns.push_back(key);
  table.columns.insert(table.columns.end(), {"finished", "diverged", "best", "last"});
  if (has_test) table.columns.emplace_back("test");
  table.columns.emplace_back("seconds");
  for (const SweepGroup& group : groups) {
    std::vector<Cell>& cells = table.rows.emplace_back();
    for (const auto& [key, value] : group.variation) cells.emplace_back(value);
    cells.insert(cells.end(),
                 {fmt::format("{} of {}", group.finished.size(), group.runs),
                  static_cast<double>(group.diverged), describe(group.best), describe(group.last)});
    if (has_test) cells.emplace_back(describe(group.test));
    cells.emplace_back(group.seconds.mean);
  }
  return table;
}

}  // namespace

std::string sweep_page(const std::string& title, std::span<const SweepRun> runs) {
  const std::vector<SweepGroup> groups = ranked_groups(runs);
  const std::vector<RateFamily> families = families_of(groups);
  const std::string goal = families.empty() ? "score" : families[0].groups[0]->finished[0]->goal().column;
  Html body(
      "<h1>{}</h1><h2>Results</h2><p>The mean and deviation of {} over the seeds that finished, at each "
      "run's best "
      "epoch and at its last. Rows are in the order of the best, and those with a diverged run come "
      "last.{}</p>"
      R"(<div class="card">{}</div>)",
      title, goal,
      std::isnan(groups[0].test.mean) ? ""
                                      : " The test scores those best epochs, and had no say in any choice.",
      table_of(table_of_groups(groups)));
  if (const std::string doubt = why_not_comparable(runs); !doubt.empty())
    body += Html("<p><strong>Take care: {}.</strong></p>", doubt);
  Html charts = score_by_rate(families, goal);
  charts += curves(families, goal, "");
  if (goal != "train_loss") charts += curves(families, "train_loss", "train_loss");
  body += Html(
      R"(<h2>Curves</h2><p>Each curve is a mean over the seeds, at the best rate of its kind.</p><div class="grid">{}</div>)",
      charts);
  Table all = table_of_runs(runs);
  for (std::vector<Cell>& row : all.rows) row.pop_back();
  all.columns.pop_back();
  body += Html(R"(<h2>Runs</h2><div class="card">{}</div>)", table_of(all));
  return document(title, body);
}

}  // namespace kiln::report
