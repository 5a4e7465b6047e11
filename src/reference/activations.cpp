#include "reference/activations.h"

#include <cmath>
#include <numbers>

namespace kiln::reference {
namespace {

// A bound is a constant, so the gradient at a kink is zero.
Real bounded(Real x, double low, double high) {
  if (x.value <= low) return low;
  return x.value >= high ? Real(high) : x;
}

Real logistic(Real x) { return 1 / (1 + exp(0 - x)); }

Real error_function(Real x) {
  return Tape::current().record(std::erf(x.value), x,
                                2 * std::numbers::inv_sqrtpi * std::exp(-x.value * x.value));
}

}  // namespace

Array relu6(Array x) {
  return each(std::move(x), [](Real v) { return bounded(v, 0, 6); });
}

Array sigmoid(Array x) { return each(std::move(x), logistic); }

Array tanh(Array x) {
  return each(std::move(x), [](Real v) { return 2 * logistic(2 * v) - 1; });
}

Array softplus(Array x) {
  return each(std::move(x), [](Real v) { return log(1 + exp(v)); });
}

Array silu(Array x) {
  return each(std::move(x), [](Real v) { return v * logistic(v); });
}

Array gelu(Array x) {
  return each(std::move(x), [](Real v) { return v * (1 + error_function(v / std::numbers::sqrt2)) / 2; });
}

Array hard_sigmoid(Array x) {
  return each(std::move(x), [](Real v) { return bounded(v + 3, 0, 6) / 6; });
}

Array hard_swish(Array x) {
  return each(std::move(x), [](Real v) { return v * bounded(v + 3, 0, 6) / 6; });
}

Array activate(Array x, Activation activation) {
  return each(std::move(x), [activation](Real v) {
    const auto input = static_cast<float>(v.value);
    Real result;
    activation.visit([&](auto f) { result = Tape::current().record(f(input), v, f.derivative(input)); });
    return result;
  });
}

}  // namespace kiln::reference
