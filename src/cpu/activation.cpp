#include "cpu/activation.h"

#include "cpu/tile.h"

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

void finish_activation(Activation activation, float* z, int count, DType dtype, void* derivatives,
                       int64_t offset) {
  if (activation.is<activations::Rectifier>()) return;
  if (derivatives != nullptr)
    TileWriter(dtype, derivatives)(offset, count, [&](float* d) { derivative(activation, z, d, count); });
  activate(activation, z, z, count);
}

}  // namespace kiln::cpu
