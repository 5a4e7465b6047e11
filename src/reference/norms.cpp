// The norms that take each image's own statistics, and drop path.
#include "reference/algebra.h"

namespace kiln::reference {
namespace {

Array standardized(const Array& x, const std::vector<int>& axes, float epsilon) {
  const Array centred = x - mean(x, axes, true);
  return centred / sqrt(mean(centred * centred, axes, true) + epsilon);
}

}  // namespace

Array layer_norm(const Array& x, const Array& gamma, const Array& beta, float epsilon) {
  return standardized(x, {-1}, epsilon) * gamma + beta;
}

Array group_norm(const Array& x, int groups, const Array& gamma, const Array& beta, float epsilon) {
  const Array grouped = reshape(x, {x.shape[0], x.shape[1] * x.shape[2], groups, x.shape[3] / groups});
  return reshape(standardized(grouped, {1, 3}, epsilon), x.shape) * gamma + beta;
}

Array global_response_norm(const Array& x, const Array& gamma, const Array& beta, float epsilon) {
  const Array norms = sqrt(sum(x * x, {1, 2}, true));
  return gamma * (x * norms / (mean(norms, {-1}, true) + epsilon)) + beta + x;
}

Array drop_path(const Array& x, float rate) {
  Shape samples(x.shape.size(), 1);
  samples[0] = x.shape[0];
  return x * dropout(Array(samples) + 1, rate);
}

}  // namespace kiln::reference
