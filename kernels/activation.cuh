// A kernel with an activation is compiled in two forms, however many activations there are.
#pragma once

#include "kernels/activation.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {

enum class Form {
  rectifier,  ///< A compare and a multiply, with nothing to choose.
  any,        ///< Chooses the functor once a vector. All threads choose alike, so no warp diverges.
};

/// Calls visit<T, Width, Form>(). Form::any holds every activation's code, so it comes in only two widths:
/// 16 bytes, and one element.
template <class Visit>
void with_form(DType dtype, int channels, Activation activation, Visit visit) {
  if (activation.is<Rectifier>()) {
    return with_vector(dtype, channels,
                       [&]<class T, int Width>() { visit.template operator()<T, Width, Form::rectifier>(); });
  }
  with_type(dtype, [&]<class T>() {
    constexpr int kWidest = 16 / sizeof(T);
    if (channels % kWidest == 0) return visit.template operator()<T, kWidest, Form::any>();
    visit.template operator()<T, 1, Form::any>();
  });
}

template <int Width>
__device__ Pack<float, Width> activated(Activation activation, const Pack<float, Width>& z) {
  Pack<float, Width> y = {};
  activation.visit([&](auto f) { y = lanes<Width>([&](int i) { return f(z[i]); }); });
  return y;
}

template <int Width>
__device__ Pack<float, Width> derivatives_at(Activation activation, const Pack<float, Width>& z) {
  Pack<float, Width> d = {};
  activation.visit([&](auto f) { d = lanes<Width>([&](int i) { return f.derivative(z[i]); }); });
  return d;
}

/// z becomes f(z). Returns f'(z).
template <int Width>
__device__ Pack<float, Width> activate_in_place(Activation activation, Pack<float, Width>& z) {
  Pack<float, Width> d = {};
  activation.visit([&](auto f) {
    d = lanes<Width>([&](int i) { return f.derivative(z[i]); });
    z = lanes<Width>([&](int i) { return f(z[i]); });
  });
  return d;
}

/// Stores f(z), and f'(z) if asked for. One choice serves both, so they share their common terms.
template <class T, int Width>
__device__ void store_activated(Activation activation, const Pack<float, Width>& z, void* y,
                                void* derivatives, int64_t offset) {
  activation.visit([&](auto f) {
    store_each<T, Width>(y, offset, [&](int i) { return f(z[i]); });
    if (derivatives != nullptr)
      store_each<T, Width>(derivatives, offset, [&](int i) { return f.derivative(z[i]); });
  });
}

}  // namespace kiln::kernels
