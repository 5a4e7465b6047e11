// The oracle's tensor algebra, under the names of kiln/ops.h. At a kink it takes PyTorch's side.
#pragma once

#include "reference/ops.h"

namespace kiln::reference {

/// An array, or a number as an array with no axes.
struct Operand : Array {
  Operand(Array array) : Array(std::move(array)) {}
  Operand(float number) : Array(Shape()) { values[0] = number; }
};

/// So that arithmetic on two numbers, or on Reals, never comes here.
template <class A, class B>
concept WithArray = std::is_same_v<A, Array> || std::is_same_v<B, Array>;

/// Applies `formula` to each pair of values, broadcast as in NumPy.
Array pairwise(const Operand& a, const Operand& b, Real (*formula)(Real, Real));

/// Equal values share the gradient.
Real larger(Real a, Real b);
Real smaller(Real a, Real b);

template <class A, WithArray<A> B>
Array operator+(const A& a, const B& b) {
  return pairwise(a, b, operator+);
}
template <class A, WithArray<A> B>
Array operator-(const A& a, const B& b) {
  return pairwise(a, b, operator-);
}
template <class A, WithArray<A> B>
Array operator*(const A& a, const B& b) {
  return pairwise(a, b, operator*);
}
template <class A, WithArray<A> B>
Array operator/(const A& a, const B& b) {
  return pairwise(a, b, operator/);
}
inline Array operator-(const Array& x) { return 0 - x; }
inline Array maximum(const Operand& a, const Operand& b) { return pairwise(a, b, larger); }
inline Array minimum(const Operand& a, const Operand& b) { return pairwise(a, b, smaller); }

Array clamp(Array x, float low, float high);
Array pow(Array x, float exponent);
Array exp(Array x);
Array log(Array x);
Array sqrt(Array x);
Array rsqrt(Array x);
Array abs(Array x);
Array stop_gradient(Array x);

Array sum(const Array& x, const std::vector<int>& axes, bool keep = false);
Array mean(const Array& x, const std::vector<int>& axes, bool keep = false);
Array max(const Array& x, const std::vector<int>& axes, bool keep = false);
Array sum(const Array& x);
Array mean(const Array& x);
Array max(const Array& x);

Array layer_norm(const Array& x, const Array& gamma, const Array& beta, float epsilon = 1e-5F);
Array group_norm(const Array& x, int groups, const Array& gamma, const Array& beta, float epsilon = 1e-5F);
Array global_response_norm(const Array& x, const Array& gamma, const Array& beta, float epsilon = 1e-6F);
Array drop_path(const Array& x, float rate);

Array permute(const Array& x, const std::vector<int>& axes);
Array slice(const Array& x, int axis, int64_t begin, int64_t end);
Array concat(const std::vector<Array>& parts, int axis);

}  // namespace kiln::reference
