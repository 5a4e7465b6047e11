#include "cpu/strips.h"

#include "cpu/simd.h"
#include "cpu/tile.h"

namespace kiln::cpu {
namespace {

using kernels::Code;

constexpr int kHeldVectors = 8;
static_assert(kHeldVectors * kLanes<Avx512> == kStrip);

// Runs the arithmetic that begins at `action` over a strip, and returns the action after it. Stores would
// bound it, so a value that only the next action reads is never stored.
template <class Vector>
const Action* run_in_registers(const Action* action, const Action* end, int first) {
  constexpr int kWidth = kLanes<Vector>;
  Vector values[kHeldVectors];
  const auto for_each_vector = [](auto body) {
#pragma GCC unroll 8
    for (int i = 0; i < kHeldVectors; ++i) body(i);
  };
  const float* a = action->a.at(first);
  for_each_vector([&](int i) { values[i] = load<Vector>(a + i * kWidth); });
  do {
    const float* b = action->b.at(first);
    const auto combine = [&](auto f) {
      for_each_vector([&](int i) { values[i] = f(values[i], load<Vector>(b + i * kWidth)); });
    };
    const Code code = action->statement.code;
    if (code == Code::multiply) {
      combine(std::multiplies());
    } else if (code == Code::add) {
      combine(std::plus());
    } else if (!action->reversed) {
      code == Code::subtract ? combine(std::minus()) : combine(std::divides());
    } else if (code == Code::subtract) {
      combine([](Vector right, Vector left) { return left - right; });
    } else {
      combine([](Vector right, Vector left) { return left / right; });
    }
    float* y = action->y.at(first);
    if (action->stores) for_each_vector([&](int i) { store(y + i * kWidth, values[i]); });
  } while (++action != end && action->continues);
  return action;
}

void compute(const kernels::Pointwise& kernel, const Action& action, int first, int count) {
  const kernels::Statement& statement = action.statement;
  const float* a = (action.reversed ? action.b : action.a).at(first);
  const float* b = (action.reversed ? action.a : action.b).at(first);
  float* y = action.y.at(first);
  if (statement.code == Code::round) {
    uint16_t rounded[kStrip];
    narrow(static_cast<DType>(statement.which), a, rounded, count);
    widen(static_cast<DType>(statement.which), rounded, y, count);
  } else if (statement.code == Code::own || statement.code == Code::own_gradient) {
    kernel.own.on_cpu(kernel.own, a, statement.code == Code::own ? nullptr : b, y, count);
  } else {
    interpret(statement, [=](auto f) {
#pragma omp simd
      for (int i = 0; i < count; ++i) y[i] = f(a[i], b[i]);
    });
  }
}

void perform(const kernels::Pointwise& kernel, const Action& action, int first, int count) {
  switch (action.kind) {
    case Action::Kind::widen:
      return widen_loop(action.dtype, action.a.at<uint16_t>(first), action.y.at(first), count);
    case Action::Kind::store:
      if (action.dtype != DType::fp32)
        return narrow_loop(action.dtype, action.a.at(first), action.y.at<uint16_t>(first), count);
      std::memmove(action.y.at(first), action.a.at(first), count * sizeof(float));
      return;
    case Action::Kind::accumulate:
      return accumulate(kernel, action.y.at(first), action.a.at(first), count);
    default:
      return compute(kernel, action, first, count);
  }
}

}  // namespace

void run_strips(const kernels::Pointwise& kernel, std::span<const Action> actions, int length) {
  with_widest_vectors([&]<class Vector>() {
    constexpr int kHeld = kHeldVectors * kLanes<Vector>;
    const Action* const end = actions.data() + actions.size();
    for (int first = 0; first < length; first += kHeld) {
      const int count = std::min(kHeld, length - first);
      for (const Action* action = actions.data(); action != end;) {
        if (action->kind == Action::Kind::arithmetic && count == kHeld) {
          action = run_in_registers<Vector>(action, end, first);
        } else {
          perform(kernel, *action++, first, count);
        }
      }
    }
  });
}

}  // namespace kiln::cpu
