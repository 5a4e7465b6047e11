// What a run's folder says of it, in the files that are meant to be read.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace kiln::report {

/// A row of log.csv: its columns' names and values, in order.
using LogRow = std::vector<std::pair<std::string, double>>;

/// NaN if there is no such figure.
double figure(const LogRow& figures, std::string_view name);

/// Every column that any row has. A resumed run may have gained some, as when it turned the EMA on.
std::vector<std::string> columns_of(const std::vector<LogRow>& history);

/// The lines of the start-up summary: what each is about, and its text.
using Facts = std::vector<std::pair<std::string, std::string>>;

/// The column of the log that decides which epoch is the best.
struct RunGoal {
  std::string column = "train_loss";
  bool higher_is_better = false;

  bool prefers(double a, double b) const { return higher_is_better ? a > b : a < b; }
  Facts::value_type as_fact() const;
  static RunGoal among(const Facts& facts);
};

struct RunRecord {
  std::string name;
  std::vector<LogRow> history;                  ///< log.csv
  std::map<std::string, std::string> settings;  ///< args.json; the values are JSON text.
  Facts facts;                                  ///< summary.txt
  LogRow test = {};  ///< test_scores.csv: the best weights' scores on the test data, if there is any.
};

void write_log(const std::filesystem::path& folder, const std::vector<LogRow>& history);
void write_test(const std::filesystem::path& folder, const LogRow& scores);
/// Writes the first three files; or removes the log, if there is no history.
void write_record(const std::filesystem::path& folder, const RunRecord& record);
/// Needs the log alone. Throws an Error that names the file at fault.
RunRecord read_record(const std::filesystem::path& folder);

/// "Device: CPU, 2 threads", and so on, with no last line end.
std::string text_of(const Facts& facts);

}  // namespace kiln::report
