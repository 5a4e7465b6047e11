#pragma once

#include <algorithm>

#include "kiln/ops.h"

namespace kiln {

/// Rounds of the Newton-Schulz iteration on a batch of matrices. Each takes a singular value s to
/// a s + b s^3 + c s^5, with the next of `factors`, or the last.
inline Tensor newton_schulz(Tensor x, int rounds, const std::vector<std::array<float, 3>>& factors) {
  const auto [least, most] = std::minmax({x.shape()[1], x.shape()[2]});
  const bool is_tall = x.shape()[1] > least;
  // A long matrix takes every second round on its small Gram matrix alone. 16 bits are too few for that.
  const bool pairs_rounds = x.dtype() == DType::fp32 && most >= 2 * least;
  const auto factor_for = [&](Tensor gram, size_t round) {
    const auto [a, b, c] = factors[std::min(round, factors.size() - 1)];
    return a * identity_like(gram) + b * gram + c * matmul(gram, transpose(gram));
  };
  for (int round = 0; round < rounds; round += pairs_rounds ? 2 : 1) {
    const Tensor gram = is_tall ? matmul(transpose(x), x) : matmul(x, transpose(x));
    Tensor factor = factor_for(gram, round);
    if (pairs_rounds && round + 1 < rounds)
      factor = matmul(factor_for(matmul(matmul(factor, transpose(factor)), gram), round + 1), factor);
    x = is_tall ? matmul(x, factor) : matmul(factor, x);
  }
  return x;
}

}  // namespace kiln
