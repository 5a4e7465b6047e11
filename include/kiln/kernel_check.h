// Checks an op's CUDA code against its formula, on a GPU or on the emulator.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

struct KernelCheckOptions {
  std::vector<DType> precisions = {DType::fp32, DType::bf16, DType::fp16};
  /// Inputs are drawn from this range. Keep it inside the op's domain.
  double low = -2;
  double high = 2;
};

struct KernelCheck {
  bool passed;  ///< Never, unless the CUDA code ran.
  bool ran_cuda;
  std::string message;
};

/// Calls `op` on random tensors of these shapes, and compares its result with the CPU's in fp32, where a
/// custom op is its formula. An element that the CUDA code leaves unwritten is wrong.
KernelCheck check_kernel(const std::function<Tensor(const std::vector<Tensor>&)>& op,
                         const std::vector<Shape>& shapes, const KernelCheckOptions& options = {});

}  // namespace kiln
