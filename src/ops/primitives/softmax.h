#pragma once

#include "kernels/softmax.h"
#include "ops/internal.h"

namespace kiln::ops {

struct Softmax {
  Tensor x, y;
  float temperature;

  std::string name() const { return temperature == 1 ? "softmax" : "softmax_with_temperature"; }
  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }

  kernels::SoftmaxShape shape() const {
    return {x.dtype(), elements(x.shape()) / x.channels(), x.channels(), 1 / temperature};
  }

  void gradient(Gradients& gradients) const {
    using K = kernels::SoftmaxGradient;
    const Tensor dx = like(x);
    record_launch(
        Draft(K{.shape = shape()}).reads(&K::y, y).reads(&K::dy, gradients.of(y)).writes(&K::dx, dx));
    gradients.add(x, dx);
  }

  void lower() const {
    using K = kernels::Softmax;
    emit(x.graph(), K{.shape = shape()}).reads(&K::x, x).writes(&K::y, y);
  }
};

}  // namespace kiln::ops
