// The inner loop of the CPU's pointwise interpreter. A tile's statements run over one short strip of it after
// another, so memory is read and written as evenly as by one loop, and the values between stay in the L1
// cache.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/pointwise.h"

namespace kiln::cpu {

/// The longest strip. One is 8 vectors.
inline constexpr int kStrip = 128;

/// Where a value lies for each strip of a tile. Scratch memory has a step of 0: every strip uses its start.
struct Cursor {
  std::byte* start = nullptr;
  size_t step = 0;

  template <class T = float>
  T* at(int first) const {
    return reinterpret_cast<T*>(start + first * step);
  }
};

/// One loop over a strip: y = f(a, b).
struct Action {
  enum class Kind : uint8_t {
    arithmetic,  ///< A statement of + - * or /. A run of these hands its values on in registers.
    function,    ///< Any other statement.
    widen,
    store,
    accumulate,  ///< y = y + a, or their maximum.
  };

  Kind kind;
  DType dtype = DType::fp32;  ///< Of the tensor that is widened or stored.
  kernels::Statement statement = {};
  Cursor a = {}, b = {}, y = {};
  // For arithmetic.
  bool continues = false;  ///< Whether `a` is the result of the action before, which is still in registers.
  bool reversed = false;   ///< Whether it is f(b, a).
  bool stores = true;      ///< Whether anything needs y in memory.
};

inline bool is_arithmetic(kernels::Code code) {
  using kernels::Code;
  return code == Code::add || code == Code::subtract || code == Code::multiply || code == Code::divide;
}

void run_strips(const kernels::Pointwise& kernel, std::span<const Action> actions, int length);

/// totals = totals + values, or their maximum.
inline void accumulate(const kernels::Pointwise& kernel, float* totals, const float* values, int count) {
  if (kernel.takes_maximum) {
    std::transform(totals, totals + count, values, totals,
                   [](float a, float b) { return kernels::larger(a, b); });
  } else {
    std::transform(totals, totals + count, values, totals, std::plus());
  }
}

}  // namespace kiln::cpu
