// The engines that the cuDNN double offers. They are invented, but differ as real ones do, so that a
// caller has to choose: in precision, determinism, workspace and speed.
#pragma once

#include <cudnn.h>

#include <array>
#include <cstdint>
#include <vector>

#include "standin/control.h"
#include "standin/convolution.h"
#include "standin/cudnn_stages.h"

namespace kiln::standin {

/// A graph of one convolution, and of whatever is fused with it.
struct Operation {
  Convolution convolution;
  std::array<Tensor, 3> tensors;
  cudnnDataType_t compute_type;
  std::vector<Stage> before = {};
  std::vector<Stage> after = {};

  bool fused() const { return !before.empty() || !after.empty(); }
};

struct Engine {
  /// With fp32 data, these compute in TF32.
  bool tensor_cores = false;
  bool nondeterministic = false;
  bool sums_in_16_bits = false;
  /// Proposed by the heuristics, yet no plan can be built from it.
  bool fails_to_plan = false;
  /// The workspace holds this many copies of the output, and an odd number of bytes more.
  int output_copies = 0;
  double relative_time = 1;
  /// What its many small launches cost the host, outside a graph.
  double launch_microseconds = 0;

  bool supports(const Operation& operation, const Machine& machine) const;
  std::vector<cudnnBackendNumericalNote_t> notes() const;
  int64_t workspace_bytes(const Operation& operation) const;
  double microseconds(const Operation& operation) const;
};

/// By global index, which is also the heuristics' order: their first choice is not the fastest.
inline constexpr std::array kEngines = {
    Engine{.tensor_cores = true, .fails_to_plan = true},
    Engine{.tensor_cores = true, .output_copies = 1, .relative_time = 3},
    Engine{.tensor_cores = true, .output_copies = 2, .relative_time = 2, .launch_microseconds = 1000},
    Engine{.tensor_cores = true, .nondeterministic = true, .relative_time = 1},
    Engine{.tensor_cores = true, .sums_in_16_bits = true, .relative_time = 0.5},
    Engine{.output_copies = 1, .relative_time = 6},
    Engine{.relative_time = 9},
};

/// The global indices that a heuristics mode proposes.
std::vector<int64_t> propose_engines(const Operation& operation, cudnnBackendHeurMode_t mode,
                                     const Machine& machine);

}  // namespace kiln::standin
