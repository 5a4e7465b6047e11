#pragma once

#include <type_traits>
#include <typeinfo>
#include <vector>

#include "emulator/grid.h"

namespace kiln::emulator {

/// Queues `grid`, or leaves an error for cudaGetLastError. The stand-in runtime defines it.
void submit(Grid grid, const std::type_info& signature, const std::vector<const void*>& pointer_arguments,
            cudaStream_t stream);

/// kernel<<<blocks, threads, 0, stream>>>(args...)
template <class... Params, class... Args>
void launch(void (*kernel)(Params...), dim3 blocks, dim3 threads, cudaStream_t stream, const Args&... args) {
  static_assert((sizeof(Params) + ... + 0) <= 32764, "a kernel's parameters must fit in 32,764 bytes");
  static_assert((!std::is_reference_v<Params> && ...), "a kernel cannot refer to the host's variables");

  std::vector<const void*> pointers;
  [[maybe_unused]] const auto note = [&]<class Param>(const Param& param) {
    if constexpr (std::is_convertible_v<Param, const void*>) pointers.push_back(param);
  };
  // Arguments are converted and copied now, and the kernel runs later.
  const auto bind = [&](Params... params) {
    (note(params), ...);
    return [kernel, params...] { kernel(params...); };
  };
  submit({blocks, threads, bind(args...)}, typeid(*kernel), pointers, stream);
}

}  // namespace kiln::emulator
