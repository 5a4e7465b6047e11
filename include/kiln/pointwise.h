// Adds a pointwise function of your own, which fuses with the arithmetic around it as kiln's do. Compile the
// file that includes this with kiln_kernel_sources().
//
//   struct Softsign {
//     static constexpr const char* kName = "softsign";
//     KILN_HOST_DEVICE float operator()(float x) const { return x / (1 + fabsf(x)); }
//     KILN_HOST_DEVICE float derivative(float x) const { return 1 / ((1 + fabsf(x)) * (1 + fabsf(x))); }
//   };
//
//   Tensor y = x * pointwise(Softsign{}, gate) + 1;  // One launch forward, and one backward.
//
// The functions of kiln/math.h vectorise on the CPU, and those of the C library mostly do not.
#pragma once

#include <cstring>
#include <type_traits>

#include "cpu/parallel.h"
#include "kernels/pointwise.h"
#include "kiln/ops.h"

#if defined(__CUDACC__) || defined(KILN_EMULATOR)
#include "kernels/pointwise.cuh"
#endif

namespace kiln {
namespace detail {

template <class Functor>
void loop_own(const kernels::OwnFunctor& erased, const float* x, const float* dy, float* y, int count) {
  cpu::vectorized([=, f = erased.as<Functor>()](int64_t) {
    if (dy == nullptr) {
      for (int i = 0; i < count; ++i) y[i] = f(x[i]);
    } else {
      for (int i = 0; i < count; ++i) y[i] = kernels::gated(f.derivative(x[i]), dy[i]);
    }
  });
}

}  // namespace detail

/// Applies `functor` to each element of `x`, in fp32.
template <class Functor>
Tensor pointwise(const Functor& functor, Tensor x) {
  static_assert(std::is_trivially_copyable_v<Functor> && sizeof(Functor) <= kernels::OwnFunctor::kMaxBytes,
                "a functor is copied to the device: keep it to 64 bytes of plain values");
  kernels::OwnFunctor erased{.name = Functor::kName, .on_cpu = detail::loop_own<Functor>};
#if defined(__CUDACC__) || defined(KILN_EMULATOR)
  erased.on_gpu = kernels::interpreter::enqueue_with<Functor>;
#endif
  if constexpr (!std::is_empty_v<Functor>) std::memcpy(erased.state, &functor, sizeof functor);
  return kernels::apply_own(erased, x);
}

}  // namespace kiln
