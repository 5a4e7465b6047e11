// Which rule trains each tensor, and at what rate and decay.
#pragma once

#include "graph/parameters.h"
#include "step/name_pattern.h"
#include "step/update_options.h"

namespace kiln {

/// A rule, with its hyperparameters and its schedule, and the tensors that it trains. Sums over all tensors
/// and scalar state belong to one of these.
struct RuleUse {
  struct Member : Parameter {
    kernels::TensorSettings settings;

    TensorShape as_matrix() const;
    int64_t end() const { return offset + static_cast<int64_t>(align_up(count(), kernels::kChunkSize)); }
  };

  UpdateRule rule;
  size_t schedule = 0;  ///< 0 for the run's, or else 1 + its place among the short ones.
  /// In the order of the flat buffers. The first use also has the running statistics.
  std::vector<Member> members = {};

  /// Those that its functor is applied to.
  std::vector<Member> trained() const;
};

/// Tensors that `is_trained` refuses are members at a rate of 0.
std::vector<RuleUse> assign_rules(const ParameterLayout& layout, const UpdateOptions& options,
                                  const NameFilter& is_trained);

}  // namespace kiln
