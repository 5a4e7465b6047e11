// What the runs of a sweep came to.
#pragma once

#include <cmath>
#include <span>

#include "kiln/table.h"
#include "report/run_record.h"

namespace kiln::report {

/// The varied flags' keys, and one value of each.
using Variation = std::vector<std::pair<std::string, std::string>>;

/// Such as "opt=muon, lr=0.01".
std::string describe(const Variation& variation);

struct SweepRun {
  enum class Status { unfinished, finished, diverged, failed };

  Variation variation;
  int64_t seed;
  std::string folder;  ///< Within the sweep's.
  Status status = Status::unfinished;
  RunRecord record = {};  ///< Empty until its first epoch.

  RunGoal goal() const { return RunGoal::among(record.facts); }
  /// The row of its best epoch; empty if none has a score.
  LogRow best() const;
  /// The goal's figure on the test data; NaN if there is none.
  double test_score() const;
  /// Spent on training steps, up to the end of each epoch.
  std::vector<double> seconds() const;
};

/// A row a run, for sweep.csv.
Table table_of_runs(std::span<const SweepRun> runs);

struct OverSeeds {
  double mean = NAN;
  double deviation = NAN;  ///< Of the sample, and so NaN for one run.
};

/// The runs of one variation. Its figures are those of the finished ones.
struct SweepGroup {
  Variation variation;
  std::vector<const SweepRun*> finished = {};
  int diverged = 0;
  int runs = 0;
  OverSeeds best = {}, last = {}, test = {}, seconds = {};
};

/// The best first, by the mean of the runs' best scores. The test has no say. A group in which a run diverged
/// comes after all those in which none did.
std::vector<SweepGroup> ranked_groups(std::span<const SweepRun> runs);

/// Says so if the finished runs were judged by different figures or on different data. Otherwise it is empty.
std::string why_not_comparable(std::span<const SweepRun> runs);

/// Such as "93.1 ± 0.2".
std::string describe(const OverSeeds& figure);

/// A self-contained page.
std::string sweep_page(const std::string& title, std::span<const SweepRun> runs);

}  // namespace kiln::report
