#include "cpu/activation.h"

#include "cpu/tile.h"

namespace kiln::cpu {
namespace {

// The loop has a copy of the body to itself. Through a reference, each store might change a slope.
template <class Body>
void for_each_index(int count, const Body& body) {
  vectorized([&](int64_t) {
    const Body own = body;
#pragma omp simd
    for (int i = 0; i < count; ++i) own(i);
  });
}

}  // namespace

void activate(Activation activation, const float* x, float* y, int count) {
  if (x == y && is_identity(activation)) return;
  activation.visit([=](auto f) { for_each_index(count, [=](int i) { y[i] = f(x[i]); }); });
}

void derivative(Activation activation, const float* x, float* d, int count) {
  activation.visit([=](auto f) { for_each_index(count, [=](int i) { d[i] = f.derivative(x[i]); }); });
}

void activate_in_place(Activation activation, float* z, float* d, int count) {
  activation.visit([=](auto f) {
    for_each_index(count, [=](int i) {
      const float x = z[i];
      d[i] = f.derivative(x);
      z[i] = f(x);
    });
  });
}

void finish_activation(Activation activation, float* z, int count, DType dtype, void* derivatives,
                       int64_t offset) {
  if (activation.is<activations::Rectifier>()) return;
  if (derivatives == nullptr) return activate(activation, z, z, count);
  TileWriter(dtype, derivatives)(offset, count,
                                 [&](float* d) { activate_in_place(activation, z, d, count); });
}

}  // namespace kiln::cpu
