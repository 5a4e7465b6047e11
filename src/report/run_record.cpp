#include "report/run_record.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/check.h"
#include "base/file.h"
#include "base/json.h"
#include "data/csv.h"
#include "data/files.h"
#include "data/text.h"
#include "report/csv.h"

namespace kiln::report {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLog = "log.csv";
constexpr const char* kSettings = "args.json";
constexpr const char* kFacts = "summary.txt";
constexpr const char* kTest = "test_scores.csv";

// A spreadsheet that saves the log again may change the separator, and with semicolons the decimal mark.
char separator_in(std::string_view header) {
  for (const char separator : {';', '\t'}) {
    if (header.find(separator) != std::string_view::npos) return separator;
  }
  return ',';
}

LogRow parse_log_row(std::string_view line, char separator, const data::Cells& columns) {
  std::optional<data::Cells> cells = data::cells_of(line, separator);
  if (!cells) fail("a quote is not closed");
  cells->resize(columns.size());
  LogRow row;
  for (size_t i = 0; i < columns.size(); ++i) {
    std::string& cell = (*cells)[i];
    std::ranges::replace(cell, ',', '.');
    double value = NAN;
    const char* end = cell.data() + cell.size();
    require(std::from_chars(cell.data(), end, value).ptr == end, "{} is '{}', not a number", columns[i],
            data::excerpt(cell));
    row.emplace_back(columns[i], value);
  }
  require(std::isfinite(figure(row, "epoch")), "it has no epoch");
  return row;
}

std::vector<LogRow> read_log(const fs::path& path) {
  const std::string text = read_text(path);
  data::Lines lines(text);
  data::Cells columns;
  char separator = ',';
  std::vector<LogRow> history;
  while (const std::optional<std::string_view> line = lines.next()) {
    if (data::trim(*line, " \t,;").empty()) continue;
    if (std::ranges::count(columns, "epoch") == 0) {  // Lines before the header are titles.
      separator = separator_in(*line);
      columns = data::cells_of(data::lowercase(*line), separator).value_or(data::Cells{});
      continue;
    }
    history.push_back(data::naming(fmt::format("{}: line {}", path.string(), lines.number()),
                                   [&] { return parse_log_row(*line, separator, columns); }));
  }
  require(!history.empty(), "{} has no rows under an 'epoch' column; is it a log of kiln's?", path.string());
  return history;
}

std::map<std::string, std::string> read_settings(const fs::path& path) {
  OrderedJson json;
  try {
    json = parse_json(read_text(path));
  } catch (const OrderedJson::exception& error) {
    fail("{} is not a JSON object: {}", path.string(), error.what());
  }
  require(json.is_object(), "{} is not a JSON object", path.string());
  std::map<std::string, std::string> settings;
  for (const auto& [key, value] : json.items()) settings[key] = kiln::text_of(value);
  return settings;
}

void write_rows(const fs::path& path, const std::vector<LogRow>& rows) {
  Table table{columns_of(rows)};
  for (const LogRow& row : rows) {
    std::vector<Cell>& cells = table.rows.emplace_back();
    for (const std::string& column : table.columns) cells.emplace_back(figure(row, column));
  }
  write_file(path, csv_of(table));
}

Facts read_facts(const fs::path& path) {
  const std::string text = read_text(path);
  Facts facts;
  for (data::Lines lines(text); const std::optional<std::string_view> line = lines.next();) {
    if (const size_t colon = line->find(':'); colon != std::string::npos)
      facts.emplace_back(line->substr(0, colon), data::trim(line->substr(colon + 1)));
  }
  return facts;
}

}  // namespace

double figure(const LogRow& figures, std::string_view name) {
  const auto found = std::ranges::find(figures, name, &LogRow::value_type::first);
  return found == figures.end() ? NAN : found->second;
}

std::vector<std::string> columns_of(const std::vector<LogRow>& history) {
  std::vector<std::string> columns;
  for (const LogRow& row : history) {
    for (const auto& [name, value] : row) {
      if (std::ranges::count(columns, name) == 0) columns.push_back(name);
    }
  }
  return columns;
}

std::string text_of(const Facts& facts) {
  std::string text;
  for (const auto& [topic, fact] : facts)
    text += fmt::format("{}{:<8}{}", text.empty() ? "" : "\n", topic + ": ", fact);
  return text;
}

Facts::value_type RunGoal::as_fact() const {
  return {"Goal", (higher_is_better ? "the highest " : "the lowest ") + column};
}

RunGoal RunGoal::among(const Facts& facts) {
  const auto fact = std::ranges::find(facts, "Goal", &Facts::value_type::first);
  if (fact == facts.end()) return {};
  return {fact->second.substr(fact->second.rfind(' ') + 1), fact->second.starts_with("the highest")};
}

void write_log(const fs::path& folder, const std::vector<LogRow>& history) {
  write_rows(folder / kLog, history);
}

void write_test(const fs::path& folder, const LogRow& scores) { write_rows(folder / kTest, {scores}); }

void write_record(const fs::path& folder, const RunRecord& record) {
  std::vector<std::string> entries;
  entries.reserve(record.settings.size());
  for (const auto& [key, json] : record.settings) entries.push_back(fmt::format("  \"{}\": {}", key, json));
  write_file(folder / kSettings, fmt::format("{{\n{}\n}}\n", fmt::join(entries, ",\n")));
  write_file(folder / kFacts, text_of(record.facts) + "\n");
  if (record.history.empty()) {
    fs::remove(folder / kLog);
  } else {
    write_log(folder, record.history);
  }
}

RunRecord read_record(const fs::path& folder) {
  require(fs::exists(folder / kLog),
          "{} has no {}; name the --output folder of a run that has finished an epoch", folder.string(),
          kLog);
  RunRecord record{.name = folder.string(), .history = read_log(folder / kLog)};
  if (fs::exists(folder / kSettings)) record.settings = read_settings(folder / kSettings);
  if (fs::exists(folder / kFacts)) record.facts = read_facts(folder / kFacts);
  if (fs::exists(folder / kTest)) record.test = read_log(folder / kTest).back();
  return record;
}

}  // namespace kiln::report
