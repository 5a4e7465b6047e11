// Any chain of pointwise ops, as a short program that one kernel interprets. A pass that is bound by memory
// has the time for that, and the user's host needs no compiler.
#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "kernels/activation.h"

namespace kiln::kernels {

enum class Code : uint8_t {
  load,   ///< The input `which`.
  copy,   ///< a
  round,  ///< a, rounded to the DType `which`.
  add,
  subtract,
  multiply,
  divide,
  maximum,  ///< NaN if a or b is, as is the next.
  minimum,
  power,
  exp,
  log,
  sqrt,
  rsqrt,
  abs,
  activate,  ///< f(a), for the Activation with the index `which` and the parameter `number`.
  own,       ///< f(a), for the program's OwnFunctor.
  // These three differ from others only in their gradients.
  detach,
  clamp_below,
  clamp_above,
  // What gradients are made of.
  above,                       ///< 1 if a > b, one half if they are equal, and otherwise 0.
  at_least,                    ///< 1 if a >= b, and otherwise 0.
  gate,                        ///< gated(a, b)
  activation_gradient,         ///< gated(f'(a), b)
  activation_result_gradient,  ///< The same, where a is f's result.
  own_gradient,                ///< gated(f'(a), b)
};

/// Computes one value from up to two earlier ones, which it names by their places in the program.
struct Statement {
  static constexpr uint16_t kNumber = 0xFFFF;  ///< For `a` or `b`: the value is `number`.
  static constexpr uint8_t kNone = 0xFF;

  Code code;
  uint8_t which = 0;
  uint16_t a = kNumber;
  uint16_t b = kNumber;
  uint8_t slot = kNone;    ///< Where the value waits, if any but the next statement reads it.
  uint8_t output = kNone;  ///< The output that it goes to.
  float number = 0;

  bool operator==(const Statement&) const = default;
};

struct Pointwise;

/// A user's functor, with its type erased. See kiln/pointwise.h.
struct OwnFunctor {
  static constexpr size_t kMaxBytes = 64;

  const char* name = nullptr;
  /// y = f(x), or with `dy`, y = gated(f'(x), dy).
  void (*on_cpu)(const OwnFunctor&, const float* x, const float* dy, float* y, int count) = nullptr;
  /// The whole kernel, compiled with this functor in it. Null if that was done without nvcc.
  void (*on_gpu)(const Pointwise&, CudaStream) = nullptr;
  std::byte state[kMaxBytes] = {};

  bool operator==(const OwnFunctor&) const = default;

  template <class Functor>
  Functor as() const {
    Functor functor;
    if constexpr (!std::is_empty_v<Functor>) std::memcpy(static_cast<void*>(&functor), state, sizeof functor);
    return functor;
  }
};

/// Records the functor as an op.
Tensor apply_own(const OwnFunctor& functor, Tensor x);

/// Runs a program at every place of a space of up to 6 axes.
///
/// An input is repeated along the axes where its stride is 0. An output that is `reduced` gets the sum, or
/// the maximum, over the `reduced_axes`: so the gradient of a broadcast takes no pass of its own.
/// pointwise.cuh has the bytes and the launch.
///
/// The output of the last statement may alias an input of its type. There are fewer than 2^31 places.
struct Pointwise {
  static constexpr const char* kName = "pointwise";
  // Together these fill the 4 KB that a kernel's arguments may take.
  static constexpr int kAxes = 6;
  static constexpr int kLast = kAxes - 1;
  static constexpr int kMaxOperands = 16;
  static constexpr int kMaxStatements = 200;

  static constexpr int kLanes = 8;
  /// A block's shared memory, in vectors. It is 40 KB, so that five blocks fit on an SM of an H100.
  static constexpr int kCells = 1280;
  static constexpr int kMaxSlots = kCells / 32;

  struct Operand {
    void* data;
    uint32_t strides[kAxes];
    DType dtype;
    bool reduced;
    uint8_t slot;  ///< Of a reduced output's running total.
  };

  uint32_t extents[kAxes];  ///< A space with fewer axes begins with ones.
  uint32_t reduced_axes;    ///< Bit d is for axis d.
  bool takes_maximum;
  int length;
  int output_count;
  int slots;
  Statement program[kMaxStatements];
  Operand inputs[kMaxOperands];
  Operand outputs[kMaxOperands];
  OwnFunctor own;
  float* partials;  ///< [outputs][groups][kept_elements], if there are several groups.
  unsigned* ticket;

  KILN_HOST_DEVICE bool reduces(int axis) const { return (reduced_axes >> axis & 1) != 0; }

  /// How many steps an axis takes, where one along the last is `lanes` places.
  KILN_HOST_DEVICE uint32_t steps(int axis, uint32_t lanes) const {
    return axis == kLast ? (extents[axis] + lanes - 1) / lanes : extents[axis];
  }

  int64_t items(bool reduced, uint32_t lanes = kLanes) const {
    int64_t count = 1;
    for (int axis = 0; axis < kAxes; ++axis) count *= reduces(axis) == reduced ? steps(axis, lanes) : 1;
    return count;
  }

  int64_t kept_elements() const { return items(false, 1); }

  int threads() const {
    int count = 256;
    while (count * slots > kCells) count /= 2;
    return count;
  }

  /// A power of two. Adjacent threads lie along the last axis, so if that is kept, it gets up to a warp.
  int depth() const {
    int most = threads();
    for (int width = 1; !reduces(kLast) && width < 32 && width < items(false); width *= 2) most /= 2;
    int count = 1;
    while (count < most && count < items(true)) count *= 2;
    return count;
  }

  int columns() const { return threads() / depth(); }
  int64_t tiles() const { return ceil_div(items(false), columns()); }

  /// It depends on the shape alone, so every card rounds alike.
  int groups() const {
    constexpr int64_t kEnoughBlocks = 264;
    constexpr int64_t kLeastItemsPerThread = 8;
    const int64_t useful = ceil_div(items(true), kLeastItemsPerThread * depth());
    return static_cast<int>(tiles() * useful > kEnoughBlocks ? ceil_div(kEnoughBlocks, tiles()) : useful);
  }

  KILN_HOST_DEVICE float empty_total() const { return takes_maximum ? -INFINITY : 0.0F; }
  KILN_HOST_DEVICE float combine(float total, float value) const;

  const char* name() const { return own.name != nullptr ? own.name : kName; }
};

static_assert(sizeof(Pointwise) <= 4000);

KILN_HOST_DEVICE inline float larger(float a, float b) { return a > b || a != a ? a : b; }
KILN_HOST_DEVICE inline float smaller(float a, float b) { return a < b || a != a ? a : b; }

KILN_HOST_DEVICE inline float Pointwise::combine(float total, float value) const {
  return takes_maximum ? larger(total, value) : total + value;
}

template <class F>
concept HasDerivativeAtResult = requires(F f) {
  f.derivative_at_result(0.0F);
};

KILN_HOST_DEVICE inline Activation activation_of(const Statement& statement) {
  Activation activation;
  activation.index = statement.which;
  activation.parameter = statement.number;
  return activation;
}

/// The arithmetic of both back ends. Calls each(f) once, with the statement's f(a, b), for `each` to loop
/// over. Loads, rounding and the user's functor are the back end's own.
template <class Each>
KILN_HOST_DEVICE void interpret(const Statement& statement, const Each& each) {
  switch (statement.code) {
    case Code::add:
      return each([](float a, float b) { return a + b; });
    case Code::subtract:
      return each([](float a, float b) { return a - b; });
    case Code::multiply:
      return each([](float a, float b) { return a * b; });
    case Code::divide:
      return each([](float a, float b) { return a / b; });
    case Code::maximum:
    case Code::clamp_below:
      return each([](float a, float b) { return larger(a, b); });
    case Code::minimum:
    case Code::clamp_above:
      return each([](float a, float b) { return smaller(a, b); });
    case Code::power:
      return each([](float a, float b) { return math::pow(a, b); });
    case Code::exp:
      return each([](float a, float) { return math::exp(a); });
    case Code::log:
      return each([](float a, float) { return math::log(a); });
    case Code::sqrt:
      return each([](float a, float) { return sqrtf(a); });
    case Code::rsqrt:
      return each([](float a, float) { return 1 / sqrtf(a); });
    case Code::abs:
      return each([](float a, float) { return fabsf(a); });
    case Code::above:
      return each([](float a, float b) { return a > b ? 1.0F : (a == b ? 0.5F : 0.0F); });
    case Code::at_least:
      return each([](float a, float b) { return a >= b ? 1.0F : 0.0F; });
    case Code::gate:
      return each([](float a, float b) { return gated(a, b); });
    case Code::activate:
      return activation_of(statement).visit([&](auto f) { each([f](float a, float) { return f(a); }); });
    case Code::activation_gradient:
      return activation_of(statement).visit(
          [&](auto f) { each([f](float a, float b) { return gated(f.derivative(a), b); }); });
    case Code::activation_result_gradient:
      return activation_of(statement).visit([&](auto f) {
        if constexpr (HasDerivativeAtResult<decltype(f)>)
          each([f](float a, float b) { return gated(f.derivative_at_result(a), b); });
      });
    default:
      return each([](float a, float) { return a; });
  }
}

void run(const Pointwise& kernel);
void enqueue(const Pointwise& kernel, CudaStream stream);

}  // namespace kiln::kernels
