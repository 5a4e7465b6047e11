#pragma once

#include "step/training_state.h"

namespace kiln::harness {

/// The update as its rules state it: on the host, one whole tensor at a time, and a matrix rule's algebra
/// unfused on `reference`, one matrix at a time. It is the twin of the fused, batched update.
class PlainUpdate {
 public:
  PlainUpdate(Device& reference, const ParameterLayout& layout, const UpdateOptions& options,
              std::vector<float> weights);

  /// `gradients` follows the layout. It neither clips nor moves the statistics.
  void step(std::span<const float> gradients, float lr);
  const std::vector<float>& weights() const { return weights_; }

 private:
  void apply(const RuleUse& use, std::span<const float> gradients, float lr);
  kernels::RuleRun run_of(const RuleUse& use, const RuleUse::Member& member, std::span<const float> gradients,
                          float lr);

  Device& reference_;
  int64_t size_;
  DType moment_dtype_;
  std::vector<RuleUse> uses_;
  std::vector<float> weights_;
  std::vector<float> moments_;
  std::map<std::string, std::vector<float>> kept_;
  int32_t count_ = 0;
};

/// How far a few fused updates may be from these, as a share of the distance moved.
double rule_tolerance(const UpdateRule& rule, DType precision);

}  // namespace kiln::harness
