// The rows of `kiln bench kernels` as a table, JSON and CSV, and against an earlier run's.
#pragma once

#include <map>

#include "lab/bench.h"

namespace kiln::cli {

/// What all the rows of a run share.
struct RunConditions {
  std::string device;
  std::string cache;
  double copy_bytes_per_second;
};

struct Change {
  double ratio;        ///< Of the time now to the time before.
  double paced_ratio;  ///< The same, less what the machine's own pace has changed by.
  double noise;

  /// "slower", "faster", "same", or "unclear" for a change that the machine's own pace would explain.
  std::string_view verdict() const {
    if (std::max(ratio, 1 / ratio) <= 1 + noise) return "same";
    if (std::min(ratio, paced_ratio) > 1 + noise) return "slower";
    return 1 / std::max(ratio, paced_ratio) > 1 + noise ? "faster" : "unclear";
  }
};

class Baseline {
 public:
  /// Reads what --json printed. A change must pass `threshold`, a share, as well as both runs' noise.
  Baseline(const std::string& path, double threshold);

  /// Warns of what makes the two runs unlike.
  void compare_conditions(const RunConditions& now) const;
  /// Nothing if either run has no time for the row.
  std::optional<Change> change_of(const lab::Row& row) const;

 private:
  struct Before {
    double seconds;
    double noise;
    double streaming_gb_per_s;  ///< 0 if it is not known.
  };

  std::string path_;
  double threshold_;
  RunConditions conditions_;
  std::map<std::string, Before> times_;
};

struct KernelReport {
  RunConditions conditions;
  std::optional<Baseline> baseline;

  void print_heading() const;
  /// The rows of one case.
  void print_case(const std::vector<lab::Row>& rows) const;
  void print_json(const std::vector<lab::Row>& rows) const;
  void print_csv(const std::vector<lab::Row>& rows) const;

  std::optional<Change> change_of(const lab::Row& row) const {
    return baseline ? baseline->change_of(row) : std::nullopt;
  }
};

}  // namespace kiln::cli
