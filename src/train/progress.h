#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/fingerprint.h"
#include "report/run_record.h"
#include "train/health.h"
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

/// Where a run stands: with the Snapshot, all that a resumed run needs.
struct Progress {
  int64_t step = 0;  ///< Global batches consumed, skipped ones included. It fixes the place in the data.
  int global_batch = 0;
  int first_batches_per_step = 1;  ///< Ranks times accumulation when the run began; a warm-up may follow it.
  uint64_t data_fingerprint = 0;
  uint64_t content_fingerprint = 0;  ///< Also tells images that have changed places; 0 if it is not known.
  uint64_t images_fingerprint = 0;   ///< Of the images, whatever their names and labels.
  data::SplitFingerprint split_fingerprint = {};
  uint64_t run_id = 0;         ///< Drawn at a fresh start, and kept by all that continue from it.
  std::string resumed_from;    ///< The --resume that brought the run into its folder.
  std::string working_folder;  ///< What the paths in `settings` are relative to.
  Settings settings;
  std::vector<LogRow> history;  ///< A row for each finished epoch.
  std::optional<double> best;
  uint64_t scored_on = 0;  ///< Of the validation images and the preprocessing that gave `best`.
  /// The epochs, from 0, that were the first with a new `scored_on`. Earlier scores are no match for theirs.
  std::vector<int> rescored_at = {};
  Health health;
  Tally smoothed;  ///< Of a global batch, over the latest steps.

  /// Of the epoch under way.
  struct Epoch {
    Tally tally;
    double seconds = 0;
    double input_seconds = 0;
    double bad_images = 0;
    double saving_seconds = 0;  ///< Since the epoch before, whose own checkpoint therefore counts here.
  } epoch;

  int first_comparable_epoch() const { return rescored_at.empty() ? 0 : rescored_at.back(); }
  std::span<const LogRow> comparable_history() const {
    return std::span(history).subspan(first_comparable_epoch());
  }
};

}  // namespace kiln::train
