#pragma once

#include <filesystem>

#include "report/sweep_results.h"
#include "train/settings.h"

namespace kiln::cli {

/// A sweep's folder. The runs' own folders are all its state, so any rank can tell where the sweep stands,
/// and no rank waits for another.
class SweepFolder {
 public:
  /// Refuses a folder that holds something else.
  SweepFolder(std::filesystem::path path, int rank);

  /// Throws if the run has begun with other settings than these.
  void require_same(const report::SweepRun& run, const train::Settings& settings) const;
  /// Records what the run is about to be trained with.
  void begin(const report::SweepRun& run, const train::Settings& settings) const;
  bool is_from_another_build(const report::SweepRun& run) const;
  /// How many runs it holds besides these.
  int64_t count_besides(std::span<const report::SweepRun> runs) const;

  std::filesystem::path of(const report::SweepRun& run) const { return path_ / run.folder; }
  report::SweepRun::Status status(const report::SweepRun& run) const;
  /// For a run that diverged or failed, with the reason; or for one that is tried again.
  void mark(const report::SweepRun& run, report::SweepRun::Status status,
            const std::string& reason = "") const;

  /// Brings `runs` up to date, and writes sweep.csv and report.html.
  void report(std::vector<report::SweepRun>& runs) const;

 private:
  void read(std::vector<report::SweepRun>& runs) const;
  std::filesystem::path flags_of(const report::SweepRun& run) const;
  void publish(const std::filesystem::path& file, std::string_view bytes) const;

  std::filesystem::path path_;
  int rank_;
  uint32_t program_;  ///< The checksum of the executable, which holds the rules' code.
};

}  // namespace kiln::cli
