// Where `kiln predict` puts each image's answer, as it comes.
#pragma once

#include "base/file.h"
#include "cli/command.h"
#include "train/predictor.h"

namespace kiln::cli {

struct PredictionFormats {
  bool json = false;
  bool all_probabilities = false;
  bool features = false;  ///< In the JSON.
  std::string csv;
  std::string npy;

  /// They point into this object.
  std::vector<Flag> flags();
  bool needs_features() const { return features || !npy.empty(); }
  /// Throws for a format that the task's findings do not have, and for a file that is not this command's to
  /// replace.
  void check(const Task& task) const;
};

/// The files take their places only at `commit`.
class PredictionOutput {
 public:
  PredictionOutput(const PredictionFormats& formats, const Task& task, int64_t images, size_t feature_count);

  void write(const std::string& file, const train::Prediction& prediction);
  void commit();

 private:
  std::vector<float> probabilities_of(const train::Prediction& prediction) const;
  std::string line_of(const std::string& file, const train::Prediction& prediction) const;
  std::vector<Cell> row_of(const std::string& file, const train::Prediction& prediction) const;

  const PredictionFormats& formats_;
  const Task& task_;
  bool is_json_;
  std::vector<float> no_features_;
  std::optional<AtomicFile> csv_;
  std::optional<AtomicFile> npy_;
};

}  // namespace kiln::cli
