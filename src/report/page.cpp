#include "report/page.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <set>

#include "base/console.h"
#include "report/chart.h"

namespace kiln::report {
namespace {

struct Split {
  std::string_view prefix;
  const char* name;
};

constexpr std::array kSplits{Split{"train_", "train"}, Split{"val_", "validation"}, Split{"ema_val_", "EMA"}};

// The names of the terms and scores, such as "loss" and "top1", without their splits.
std::vector<std::string> figure_names(std::span<const RunRecord> runs) {
  std::vector<std::string> names;
  for (const RunRecord& run : runs) {
    for (const std::string& column : columns_of(run.history)) {
      for (const Split& split : kSplits) {
        if (!column.starts_with(split.prefix)) continue;
        const std::string name = column.substr(split.prefix.size());
        if (name != "bad_images" && std::ranges::count(names, name) == 0) names.push_back(name);
      }
    }
  }
  return names;
}

std::vector<Series::Point> points_of(const RunRecord& run, std::string_view column) {
  std::vector<Series::Point> points;
  for (const LogRow& row : run.history) {
    if (const double value = figure(row, column); std::isfinite(value))
      points.push_back({figure(row, "epoch"), value});
  }
  return points;
}

double latest(const RunRecord& run, std::string_view column) {
  const std::vector<Series::Point> points = points_of(run, column);
  return points.empty() ? NAN : points.back().value;
}

Html chart_card(std::string_view title, std::vector<Series> series) {
  std::erase_if(series, [](const Series& line) { return line.points.empty(); });
  return series.empty() ? Html() : card(title, line_chart(series));
}

Html chart_of_runs(std::string_view title, std::span<const RunRecord> runs, std::string_view column) {
  std::vector<Series> series;
  for (const RunRecord& run : runs)
    series.push_back({runs.size() > 1 ? run.name : "latest", series.size(), points_of(run, column)});
  return chart_card(title, series);
}

std::vector<Share> time_spent(const RunRecord& run) {
  std::vector<Share> shares{{"computing", 0}, {"waiting for input", 0}, {"validating", 0}, {"saving", 0}};
  for (const LogRow& row : run.history) {
    const double training = figure(row, "seconds_training");
    const double waiting = training * figure(row, "input_wait_percent") / 100;
    const std::array seconds{training - waiting, waiting, figure(row, "seconds_validating"),
                             figure(row, "seconds_saving")};
    for (size_t i = 0; i < seconds.size(); ++i)
      shares[i].amount += std::isfinite(seconds[i]) ? seconds[i] : 0;
  }
  return shares;
}

std::string total_time(const RunRecord& run) {
  double seconds = 0;
  for (const Share& share : time_spent(run)) seconds += share.amount;
  return seconds > 0 ? console::format_duration(seconds) : format_number(NAN);
}

Html speed_section(std::span<const RunRecord> runs) {
  Html bars;
  for (const RunRecord& run : runs)
    bars += Html("<p><bdi>{}</bdi> {}</p>{}", runs.size() > 1 ? run.name : "In all", total_time(run),
                 share_bar(time_spent(run)));
  return Html(R"(<h2>Speed</h2><div class="grid">{}{}{}</div>)",
              chart_of_runs("Images a second", runs, "images_per_s"),
              chart_of_runs("Waiting for input, %", runs, "input_wait_percent"),
              card("Where the time went", bars));
}

// The scores if there are any, and otherwise the training terms.
std::vector<std::string> headline_columns(std::span<const RunRecord> runs) {
  constexpr size_t kMostHeadlines = 5;
  std::vector<std::string> columns;
  for (const std::string_view prefix : {"val_", "train_"}) {
    for (const std::string& name : figure_names(runs)) {
      const std::string column = std::string(prefix) + name;
      const auto has_it = [&](const RunRecord& run) { return !std::isnan(latest(run, column)); };
      if (columns.size() < kMostHeadlines && std::ranges::any_of(runs, has_it)) columns.push_back(column);
    }
    if (!columns.empty()) break;
  }
  columns.emplace_back("images_per_s");
  return columns;
}

// A string without its quotes, and nothing for a flag that was left out.
std::string setting(const RunRecord& run, const std::string& key) {
  const auto found = run.settings.find(key);
  if (found == run.settings.end() || found->second == "null" || found->second == "[]") return "";
  const std::string& json = found->second;
  const bool is_plain_text = json.starts_with('"') && json.find('\\') == std::string::npos;
  return is_plain_text ? json.substr(1, json.size() - 2) : json;
}

Html facts_card(std::string_view title, const RunRecord& run) {
  Html rows;
  for (const auto& [topic, fact] : run.facts) rows += Html("<tr><th>{}</th><td>{}</td></tr>", topic, fact);
  return run.facts.empty() ? Html() : card(title, Html("<table>{}</table>", rows));
}

Table differing_settings(std::span<const RunRecord> runs) {
  Table table{{"flag"}};
  std::set<std::string> keys;
  for (const RunRecord& run : runs) {
    table.columns.push_back(run.name);
    for (const auto& [key, value] : run.settings) keys.insert(key);
  }
  keys.erase("output");
  for (const std::string& key : keys) {
    std::vector<Cell> row{"--" + key};
    for (const RunRecord& run : runs) row.emplace_back(setting(run, key));
    if (std::count(row.begin() + 1, row.end(), row[1]) < std::ssize(runs)) table.rows.push_back(row);
  }
  return table;
}

}  // namespace

std::string run_page(const RunRecord& run, const Html& review) {
  const std::span runs(&run, 1);
  Html body("<h1><bdi>{}</bdi></h1><p>{}, {}; epoch {} of {}</p>", run.name, setting(run, "model"),
            setting(run, "task"), latest(run, "epoch"), setting(run, "epochs"));
  Html tiles;
  for (const std::string& column : headline_columns(runs))
    tiles += Html(R"(<div class="card"><b>{}</b><span>{}</span></div>)", format_number(latest(run, column)),
                  column);
  body += Html(R"(<div class="tiles">{}<div class="card"><b>{}</b><span>time</span></div></div>)", tiles,
               total_time(run));

  Html curves;
  for (const std::string& name : figure_names(runs)) {
    std::vector<Series> series;
    series.reserve(std::size(kSplits));
    for (const Split& split : kSplits)
      series.push_back({split.name, series.size(), points_of(run, std::string(split.prefix) + name)});
    curves += chart_card(name, series);
  }
  curves += chart_of_runs("learning rate", runs, "lr");
  if (latest(run, "loss_scale") != 1) curves += chart_of_runs("loss scale", runs, "loss_scale");
  if (latest(run, "skipped_steps") > 0) curves += chart_of_runs("skipped steps", runs, "skipped_steps");
  body += Html(R"(<h2>By epoch</h2><div class="grid">{}</div>{}{})", curves, speed_section(runs), review);

  Table settings{{"flag", "value"}};
  for (const auto& [key, json] : run.settings) {
    if (const std::string value = setting(run, key); !value.empty())
      settings.rows.push_back({"--" + key, value});
  }
  body += Html(R"(<h2>Set-up</h2><div class="grid wide">{}{}</div>)", facts_card("Hardware and data", run),
               card("Settings", Html("<details><summary>All {} flags</summary>{}</details>",
                                     settings.rows.size(), table_of(settings))));
  return document(run.name, body);
}

std::string comparison_page(std::span<const RunRecord> runs) {
  const std::vector<std::string> headlines = headline_columns(runs);
  Table results{{"run", "model", "epoch"}};
  results.columns.insert(results.columns.end(), headlines.begin(), headlines.end());
  Html facts;
  for (const RunRecord& run : runs) {
    results.rows.push_back({run.name, setting(run, "model"), latest(run, "epoch")});
    for (const std::string& column : headlines) results.rows.back().emplace_back(latest(run, column));
    facts += facts_card(run.name, run);
  }
  Html curves;
  for (const std::string& name : figure_names(runs)) {
    for (const Split& split : kSplits)
      curves +=
          chart_of_runs(fmt::format("{}, {}", name, split.name), runs, std::string(split.prefix) + name);
  }
  curves += chart_of_runs("learning rate", runs, "lr");

  const std::string title = fmt::format("{} run{}", runs.size(), runs.size() == 1 ? "" : "s");
  Html body(R"(<h1>{}</h1><h2>Latest results</h2><div class="card">{}</div>)", title, table_of(results));
  body += Html(R"(<h2>By epoch</h2><div class="grid">{}</div>{})", curves, speed_section(runs));
  if (const Table settings = differing_settings(runs); !settings.rows.empty())
    body += Html(R"(<h2>Settings that differ</h2><div class="card">{}</div>)", table_of(settings));
  body += Html(R"(<h2>Set-up</h2><div class="grid wide">{}</div>)", facts);
  return document(title, body);
}

}  // namespace kiln::report
