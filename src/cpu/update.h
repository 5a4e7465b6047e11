// The second pass of the update, for any rule.
#pragma once

#include <array>
#include <bit>

#include "cpu/tile.h"
#include "kernels/update.h"

namespace kiln::cpu {

template <class Rule>
void update_chunk(const kernels::Update<Rule>& k, int64_t offset) {
  constexpr int kSize = kernels::kChunkSize;
  constexpr int kSlots = kernels::Update<Rule>::kSlots;
  const kernels::TensorSettings settings = k.chunk_settings[offset / kSize];
  if (settings.rate == 0) return;
  const float* gradients = k.gradients + offset;
  float* weights = k.weights + offset;

  if (offset < k.trainable_begin) {
    for (int i = 0; i < kSize; ++i) weights[i] = k.follow(weights[i], gradients[i], settings.rate);
  } else {
    const Rule rule = k.rule;
    const StepScalars step{*k.lr * settings.rate, settings.weight_decay};
    const float factor = k.state->gradient_factor;
    float* moments = k.moments + offset;
    const int64_t stride = k.count;
#pragma GCC ivdep
    for (int i = 0; i < kSize; ++i) {
      std::array<float, kSlots> slots;
      for (int slot = 0; slot < kSlots; ++slot) slots[slot] = moments[slot * stride + i];
      auto state = std::bit_cast<typename Rule::State>(slots);
      rule(weights[i], state, gradients[i] * factor, step);
      slots = std::bit_cast<decltype(slots)>(state);
      for (int slot = 0; slot < kSlots; ++slot) moments[slot * stride + i] = slots[slot];
    }
  }

  if (k.half_weights != nullptr)
    narrow(k.half_dtype, weights, static_cast<uint16_t*>(k.half_weights) + offset, kSize);
  if (k.average != nullptr) {
    const float decay = k.average_decay(offset);
    float* average = k.average + offset;
#pragma omp simd
    for (int i = 0; i < kSize; ++i) average[i] = kernels::move_average(average[i], weights[i], decay);
  }
}

template <class Rule>
void run_update(const kernels::Update<Rule>& k) {
  if (k.state->skip != 0) return;
  for_tiles(k.count, [&](int64_t offset, int length) {
    for (int chunk = 0; chunk < length; chunk += kernels::kChunkSize) update_chunk(k, offset + chunk);
  });
}

}  // namespace kiln::cpu
