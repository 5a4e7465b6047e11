#pragma once

#include "kernels/experts.h"
#include "ops/internal.h"

namespace kiln::ops {

struct MixExperts {
  static constexpr const char* kName = "mix_experts";
  Tensor x, shares, y;

  Tensors inputs() const { return {x, shares}; }
  Tensors outputs() const { return {y}; }

  template <class K>
  K kernel() const {
    const Shape& shape = y.shape();
    return {.shape = {x.dtype(), shape[0], static_cast<int>(shape[1] * shape[2]), shares.channels(),
                      y.channels()}};
  }

  void gradient(Gradients& gradients) const {
    using K = kernels::MixExpertsGradient;
    const Tensor dx = like(x);
    const Tensor d_shares = like(shares);
    record_launch(Draft(kernel<K>())
                      .reads(&K::x, x)
                      .reads(&K::shares, shares)
                      .reads(&K::dy, gradients.of(y))
                      .writes_over(&K::dx, dx, &K::x)
                      .writes(&K::d_shares, d_shares));
    gradients.add(x, dx);
    gradients.add(shares, d_shares);
  }

  void lower() const {
    using K = kernels::MixExperts;
    emit(x.graph(), kernel<K>()).reads(&K::x, x).reads(&K::shares, shares).writes(&K::y, y);
  }
};

}  // namespace kiln::ops
