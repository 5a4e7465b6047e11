#pragma once

#include "step/compiled_step.h"

namespace kiln {

/// Takes batch norm's statistics again for the weights that a rule evaluates, since training never ran them.
class StatisticsRetake {
 public:
  /// `program` comes from `compile_statistics`.
  StatisticsRetake(const CompiledStep& step, Program program);

  /// Makes the evaluated weights current, with the mean of the statistics over `batches` batches on each
  /// rank. next() gives a batch's inputs, which must last until it is called again. Every rank calls this
  /// together.
  void run(int batches, const std::function<std::vector<const void*>()>& next, Cluster& cluster);

 private:
  TrainingState& state_;
  std::unique_ptr<Plan> plan_;
};

}  // namespace kiln
