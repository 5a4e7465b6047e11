// A dense layer whose matrix is a tensor train (Novikov et al., "Tensorizing Neural Networks"). It is made of
// kiln's public ops alone, so it has no backward code and no kernel of its own.
#pragma once

#include <vector>

#include "kiln/layers.h"

/// The input and output sizes are each split into factors, and each pair of factors has a small core:
///
///   W[(o1 .. od), (i1 .. id)] = G1[o1, i1] * ... * Gd[od, id]
///
/// Every Gk[o, i] is a matrix of `rank` x `rank`, but that the first is a row and the last a column.
struct TensorTrainDense {
  struct Factors {
    int64_t in;
    int64_t out;
  };

  std::vector<Factors> factors;
  int64_t rank;

  kiln::Tensor operator()(const kiln::Scope& s, kiln::Tensor x) const {
    const int64_t batch = x.shape()[0];
    const int count = static_cast<int>(factors.size());
    // W is never formed. x is [batch, the inputs left, the outputs so far, rank], and each core takes one
    // input from the front and puts one output at the back.
    for (int k = 0; k < count; ++k) {
      const auto [in, out] = factors[k];
      const kiln::Shape shape{out * (k + 1 < count ? rank : 1), (k > 0 ? rank : 1) * in};
      const kiln::Tensor core = (s / "cores" / k)
                                    .parameter("weight", shape, kiln::Role::weight,
                                               kiln::init_for(kiln::FanInit::glorot_normal, shape));
      const int64_t size = kiln::elements(x.shape());
      x = transpose(reshape(x, {batch, in, size / batch / in}));
      x = linear(reshape(x, {size / shape[1], shape[1]}), core);
    }
    x = reshape(x, {batch, kiln::elements(x.shape()) / batch});
    return add_bias(x, s.parameter("bias", {x.channels()}, kiln::Role::affine, kiln::Init::constant(0)));
  }
};
