// The part of a task that shows its findings to people: in `kiln predict`, the report and CSV files.
#pragma once

#include <optional>

#include "kiln/table.h"
#include "kiln/task_scoring.h"

namespace kiln {

struct ClassGuess {
  int32_t index;
  double probability;
};

/// By default, `kiln predict` prints a finding's numbers, and there are no tables or pictures.
class TaskReporting {
 public:
  virtual ~TaskReporting() = default;

  /// What `kiln predict` prints for an image, without the last line end: text, or one line of JSON.
  virtual std::string describe(const Finding& finding, const std::string& file, bool json) const;

  /// A row for each class: its name, how often it occurs, its score as a percentage, and whatever else.
  virtual Table per_class(const data::Source& /*source*/, std::span<const Finding> /*findings*/) const {
    return {};
  }
  /// A row for each image, or for each thing found in one.
  virtual Table per_image(const data::Source& /*source*/, std::span<const Finding> /*findings*/) const {
    return {};
  }
  /// The class that a finding picks. With it, a report shows the confusions and the worst mistakes.
  virtual std::optional<ClassGuess> guess(const Finding& /*finding*/) const { return std::nullopt; }

  /// Whether the report and `kiln predict --draw` may call `draw`.
  virtual bool can_draw() const { return false; }
  /// Marks a finding on the whole image, which is RGB and has the size of the original.
  virtual void draw(const Finding& /*finding*/, data::MutableView /*image*/) const {}
};

}  // namespace kiln
