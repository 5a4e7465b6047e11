#pragma once

#include "kernels/log_softmax.h"
#include "ops/internal.h"

namespace kiln::ops {

// Along the last axis.
struct LogSoftmax {
  static constexpr const char* kName = "log_softmax";
  using K = kernels::LogSoftmax;
  Tensor x, y;

  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }
  K kernel() const { return {x.dtype(), elements(x.shape()) / x.channels(), x.channels()}; }

  void gradient(Gradients& gradients) const {
    const Tensor dx = like(x);
    record_launch(Draft(kernel()).reads(&K::x, x).reads(&K::dy, gradients.of(y)).writes(&K::y, dx));
    gradients.add(x, dx);
  }

  void lower() const { emit(x.graph(), kernel()).reads(&K::x, x).writes(&K::y, y); }
};

}  // namespace kiln::ops
