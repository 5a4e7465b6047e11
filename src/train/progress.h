#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "report/run_record.h"
#include "train/settings.h"

namespace kiln::train {

/// Sums over images.
struct Tally {
  double images = 0;
  double loss = 0;
  std::map<std::string, double> terms = {};  ///< The task's, by name.

  Tally& operator+=(const Tally& other) {
    images += other.images;
    loss += other.loss;
    for (const auto& [name, sum] : other.terms) terms[name] += sum;
    return *this;
  }

  /// Moves a tenth of the way to `latest`; all the way, the first time.
  void follow(const Tally& latest) {
    const double share = images == 0 ? 1 : 0.1;
    images = latest.images;
    loss = std::lerp(loss, latest.loss, share);
    for (const auto& [name, sum] : latest.terms) terms[name] = std::lerp(terms[name], sum, share);
  }
};

using report::figure;
using report::LogRow;

/// Where a run stands: with the LearnerState, all that a resumed run needs.
struct Progress {
  int64_t step = 0;  ///< Global batches consumed, skipped ones included. It fixes the place in the data.
  int global_batch = 0;
  int first_batches_per_step = 1;  ///< Ranks times accumulation when the run began; a warm-up may follow it.
  uint64_t data_fingerprint = 0;
  Settings settings;
  std::vector<LogRow> history;  ///< A row for each finished epoch.
  std::optional<double> best;
  Tally smoothed;  ///< Of a global batch, over the latest steps.

  /// Of the epoch under way.
  struct Epoch {
    Tally tally;
    double seconds = 0;
    double input_seconds = 0;
    double bad_images = 0;
    double saving_seconds = 0;  ///< Since the epoch before, whose own checkpoint therefore counts here.
  } epoch;
};

}  // namespace kiln::train
