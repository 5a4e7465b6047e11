#pragma once

#include "kernels/response_norm.h"
#include "ops/internal.h"

namespace kiln::ops {

struct ResponseNorm {
  static constexpr const char* kName = "response_norm";
  Tensor x, y;
  kernels::ResponseWindow window;

  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }

  void gradient(Gradients& gradients) const {
    using K = kernels::ResponseNormGradient;
    const Tensor dx = like(x);
    record_launch(
        Draft(K{.window = window}).reads(&K::x, x).reads(&K::dy, gradients.of(y)).writes(&K::dx, dx));
    gradients.add(x, dx);
  }

  void lower() const {
    using K = kernels::ResponseNorm;
    emit(x.graph(), K{.window = window}).reads(&K::x, x).writes(&K::y, y);
  }
};

}  // namespace kiln::ops
