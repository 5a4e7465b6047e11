// The part of a task that turns files into samples.
#pragma once

#include <memory>
#include <vector>

#include "kiln/dataset.h"
#include "kiln/sample.h"

namespace kiln {

/// By default, any of kiln's formats, and the crop that the run's flags ask for.
class TaskData {
 public:
  virtual ~TaskData() = default;

  /// Runs before `Task::configure`, and may fill in model flags from what it finds.
  virtual data::Dataset open(const data::DatasetOptions& options);
  virtual std::unique_ptr<data::Source> open_for_evaluation(const data::DatasetOptions& options) const = 0;

  /// What a sample holds beside its pixels: its targets, and whatever else the loss or the scores need.
  virtual std::vector<data::Field> fields() const { return {}; }
  /// Writes the sample's pixels, and its fields, which start as zeros. A kiln::Error marks the image as bad.
  virtual void prepare(data::Original& original, const data::Sample& sample) const {
    original.crop(sample.pixels);
  }
  /// Writes plausible fields for a benchmark's random pixels.
  virtual void invent(Random& /*random*/, const data::Sample& /*sample*/) const {}
};

}  // namespace kiln
