#pragma once

#include "passes/pipeline.h"
#include "step/matrix_batches.h"
#include "step/rule_state.h"
#include "step/rule_uses.h"

namespace kiln {

/// This process among those that divide the matrices. With 0 ranks there are no collectives.
struct RankShare {
  int rank = 0;
  int ranks = 0;
};

/// Bytes of the two regions that earlier stages have taken.
struct StagingEnds {
  size_t directions = 0;
  size_t transformed = 0;
};

/// The part of a matrix rule that is written in the algebra, for this rank's batches.
class MatrixStage {
 public:
  /// It refers to `use` and `state`, to which it adds what the rule declares.
  MatrixStage(Graph& graph, const RuleUse& use, RankShare share, RuleStateLayout& state);

  /// Records the rule's `transform`, and fills in where each of the trained `tensors` lies before and after.
  void record_transforms(std::span<kernels::RuleTensor> tensors, StagingEnds& ends);
  /// What the transforms read. It is empty if this rank has no matrix.
  Tensor directions() const { return directions_; }
  /// Emits the transforms, and returns all of their results, other ranks' too.
  Tensor emit_transforms(const CompileOptions& options) const;

  void record_refresh() const;

 private:
  Graph& graph_;
  const RuleUse& use_;
  RankShare share_;
  RuleStateLayout& state_;
  std::vector<RuleUse::Member> members_;
  std::vector<MatrixBatch> batches_;
  Tensor directions_;
  Tensor transformed_;
};

}  // namespace kiln
