// The part of a task that judges a model: images to outputs, outputs to findings, and findings to scores.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kiln/sample.h"
#include "kiln/scope.h"
#include "kiln/tensor.h"

namespace kiln {

/// What a task keeps of its model's output for one image, in a form of its own. Empty for a bad image.
using Finding = std::vector<float>;

enum class Better { higher, lower };

/// The score that picks the best checkpoint, and the way in which it improves: `{"error", Better::lower}`.
struct Goal {
  Goal(std::string name, Better better) : name(std::move(name)), better(better) {}
  /// A name alone asks for the highest, except that nobody means the highest loss.
  Goal(const std::string& name) : Goal(name, name == "loss" ? Better::lower : Better::higher) {}
  Goal(const char* name = "") : Goal(std::string(name)) {}

  /// False for a tie, and if either is NaN.
  bool prefers(double score, double other) const {
    return better == Better::higher ? score > other : score < other;
  }

  std::string name;
  Better better;
};

/// Scores are logged as `val_<name>`, and are what `kiln eval` prints.
struct Scoring {
  std::vector<std::string> names;
  Goal goal;                           ///< One of `names`.
  std::vector<Goal> other_goals = {};  ///< What else `--eval-metric` may choose.
  std::string goal_if_skewed = {};     ///< One of those, for data whose classes differ much in size.
};

/// Override all four or none. A task with no scores has no validation, `kiln eval` or `kiln predict`.
class TaskScoring {
 public:
  virtual ~TaskScoring() = default;

  virtual Scoring scoring() const { return {}; }
  /// From uint8 images to tensors whose first axis is the batch.
  virtual std::vector<Tensor> outputs(const Scope& /*scope*/, Tensor /*images*/) const { return {}; }
  /// Given one image's part of each output, as fp32.
  virtual Finding interpret(std::span<const std::span<const float>> /*outputs*/,
                            const data::Sample& /*sample*/) const {
    return {};
  }
  /// Given the finding of every image in `source`, in order. Returns a value for each name of `scoring`.
  virtual std::vector<double> score(const data::Source& /*source*/,
                                    std::span<const Finding> /*findings*/) const {
    return {};
  }
};

}  // namespace kiln
