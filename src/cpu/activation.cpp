#include "cpu/activation.h"

namespace kiln::cpu {
namespace {

template <class Function>
void map(const float* from, float* to, int count, Function function) {
  vectorized([=](int64_t) {
#pragma omp simd
    for (int i = 0; i < count; ++i) to[i] = function(from[i]);
  });
}

}  // namespace

void activate(Activation activation, const float* x, float* y, int count) {
  activation.visit([=](auto f) { map(x, y, count, f); });
}

void derivative(Activation activation, const float* x, float* d, int count) {
  activation.visit([=](auto f) { map(x, d, count, [f](float value) { return f.derivative(value); }); });
}

}  // namespace kiln::cpu
