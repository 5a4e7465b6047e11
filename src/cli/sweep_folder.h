#pragma once

#include <filesystem>

#include "report/sweep_results.h"
#include "train/settings.h"

namespace kiln::cli {

/// A sweep's folder. The runs' own folders are all its state, so any rank can tell where the sweep stands,
/// and no rank waits for another.
class SweepFolder {
 public:
  /// Refuses a folder that holds something else, or a sweep with other `shared` settings.
  SweepFolder(std::filesystem::path path, const train::Settings& shared, int rank);

  std::filesystem::path of(const report::SweepRun& run) const { return path_ / run.folder; }
  report::SweepRun::Status status(const report::SweepRun& run) const;
  /// For a run that diverged or failed, with the reason; or for one that is tried again.
  void mark(const report::SweepRun& run, report::SweepRun::Status status,
            const std::string& reason = "") const;

  /// Brings `runs` up to date, and writes sweep.csv and report.html.
  void report(std::vector<report::SweepRun>& runs) const;

 private:
  void read(std::vector<report::SweepRun>& runs) const;
  void publish(const char* name, std::string_view bytes) const;

  std::filesystem::path path_;
  int rank_;
};

}  // namespace kiln::cli
