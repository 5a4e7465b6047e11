// The update's part of a training step.
#pragma once

#include "step/matrix_stage.h"

namespace kiln {

/// What the update keeps and reads besides the flat buffers. Its `state` is filled in as the rules are
/// traced.
struct UpdateLayout {
  UpdateLayout(const ParameterLayout& layout, const UpdateOptions& options, const NameFilter& is_trained);

  std::vector<RuleUse> uses;
  /// For each use in turn, those of the chunks from its first member to its last.
  std::vector<kernels::TensorSettings> chunk_settings;
  /// The slots lie one flat buffer after another. The last ends with the last tensor that has so many.
  int64_t moment_count = 0;
  RuleStateLayout state;

  /// In the order of the flat buffers.
  std::vector<Parameter> trained() const;
  bool evaluates_other_weights() const;
  /// The rules of the tensors that have another than `usual`, by the tensor's name.
  std::map<std::string, std::string> rules_other_than(const std::string& usual) const;
  /// Such as "adamw and muon".
  std::string names() const;
  /// Each rule with its hyperparameters, and if there are several, how many tensors it has.
  std::string description() const;
};

/// The name of a use's scalars among the rules' state. They mean nothing for another set of tensors, and that
/// has another name.
std::string scalars_name(const RuleUse& use);

struct UpdateInputs {
  Tensors rates;    ///< By RuleUse::schedule.
  int batches = 1;  ///< That the gradient buffer holds the sum of.
  RankShare share = {};
  CompileOptions compile = {};
};

/// Emits the update, in the layer "optimizer".
void emit_update(Graph& graph, const ParameterLayout& layout, const UpdateOptions& options,
                 UpdateLayout& kept, const UpdateInputs& inputs);

/// A matrix rule's work on its state, which follows updates 1, 1 + interval and so on.
struct Refresh {
  int interval;
  Program program;
};

std::vector<Refresh> compile_refreshes(UpdateLayout& kept, const TraceOptions& trace, RankShare share,
                                       const CompileOptions& options);

}  // namespace kiln
