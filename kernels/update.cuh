// The second launch of the update, for any rule. A thread takes 4 adjacent elements, which share a tensor:
// 16-byte accesses to each fp32 buffer, and one lookup of the tensor's settings.
#pragma once

#include <cstring>

#include "kernels/update.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {

inline constexpr int kUpdateWidth = 4;
using UpdatePack = Pack<float, kUpdateWidth>;

template <class Rule>
__device__ void apply_rule(const Update<Rule>& k, int64_t offset, TensorSettings settings,
                           const UpdatePack& gradient, UpdatePack& weight) {
  constexpr int kSlots = Update<Rule>::kSlots;
  UpdatePack moments[kSlots];
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    moments[slot] = load<float, kUpdateWidth>(k.moments, slot * k.count + offset);
  }
  const StepScalars step{*k.lr * settings.rate, settings.weight_decay};
  const float factor = k.state->gradient_factor;
#pragma unroll
  for (int i = 0; i < kUpdateWidth; ++i) {
    float slots[kSlots];
    typename Rule::State state;
    for (int slot = 0; slot < kSlots; ++slot) slots[slot] = moments[slot][i];
    memcpy(&state, slots, sizeof state);
    k.rule(weight.items[i], state, gradient[i] * factor, step);
    memcpy(slots, &state, sizeof state);
    for (int slot = 0; slot < kSlots; ++slot) moments[slot].set(i, slots[slot]);
  }
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) store(k.moments, slot * k.count + offset, moments[slot]);
}

template <class Rule, class Half>
__global__ void __launch_bounds__(kBlockSize) update_kernel(Update<Rule> k) {
  const int64_t offset = item_index() * kUpdateWidth;
  if (offset >= k.count || k.state->skip != 0) return;
  const TensorSettings settings = k.chunk_settings[offset / kChunkSize];
  if (settings.rate == 0) return;

  const auto gradient = load<float, kUpdateWidth>(k.gradients, offset);
  const auto average = load_or<float, kUpdateWidth>(k.average, offset, 0);
  auto weight = load<float, kUpdateWidth>(k.weights, offset);
  const float decay = k.average_decay(offset);
  if (offset >= k.trainable_begin) {
    apply_rule(k, offset, settings, gradient, weight);
  } else {
#pragma unroll
    for (int i = 0; i < kUpdateWidth; ++i) weight.set(i, k.follow(weight[i], gradient[i], settings.rate));
  }

  store(k.weights, offset, weight);
  if (k.half_weights != nullptr) {
    store_each<Half, kUpdateWidth>(k.half_weights, offset, [&](int i) { return weight[i]; });
  }
  if (k.average != nullptr) {
    store_each<float, kUpdateWidth>(k.average, offset,
                                    [&](int i) { return move_average(average[i], weight[i], decay); });
  }
}

template <class Rule>
void enqueue_update(const Update<Rule>& kernel, CudaStream stream) {
  const auto entry =
      kernel.half_dtype == DType::fp16 ? update_kernel<Rule, __half> : update_kernel<Rule, __nv_bfloat16>;
  launch(entry, thread_per_item(kernel.count / kUpdateWidth), stream, kernel);
}

}  // namespace kiln::kernels
