// The launches of the update that call the rule. A thread takes 4 adjacent elements, which share a tensor:
// 16-byte accesses to each fp32 buffer, and one lookup of the tensor's settings. Storage types are branches
// that whole warps take alike, so a rule compiles to one kernel, and to two if it takes norms.
#pragma once

#include "kernels/last_block.cuh"
#include "kernels/stochastic_rounding.h"
#include "kernels/update.h"
#include "kernels/vector.cuh"

namespace kiln::kernels {

inline constexpr int kUpdateWidth = 4;
using UpdatePack = Pack<float, kUpdateWidth>;

template <class Half>
__device__ UpdatePack load_widened(const void* base, int64_t offset) {
  const auto stored = load<Half, kUpdateWidth>(base, offset);
  UpdatePack pack;
#pragma unroll
  for (int i = 0; i < kUpdateWidth; ++i) pack.set(i, stored[i]);
  return pack;
}

template <class Kernel>
__device__ UpdatePack load_gradient(const Kernel& k, int64_t offset) {
  if (offset < k.half_begin) return load<float, kUpdateWidth>(k.gradients, offset);
  return k.half_dtype == DType::fp16 ? load_widened<__half>(k.half_gradients, offset - k.half_begin)
                                     : load_widened<__nv_bfloat16>(k.half_gradients, offset - k.half_begin);
}

/// The state of a thread's elements, in registers.
template <int Slots>
struct MomentPacks {
  UpdatePack slots[Slots > 0 ? Slots : 1];

  template <class Kernel>
  __device__ MomentPacks(const Kernel& k, int64_t offset) {
#pragma unroll
    for (int slot = 0; slot != Slots; ++slot) {
      const int64_t at = slot * k.count + offset;
      slots[slot] = k.moment_dtype == DType::fp32 ? load<float, kUpdateWidth>(k.moments, at)
                                                  : load_widened<__nv_bfloat16>(k.moments, at);
    }
  }

  __device__ void write(const Update& k, int64_t offset) const {
#pragma unroll
    for (int slot = 0; slot != Slots; ++slot) {
      const int64_t at = slot * k.count + offset;
      if (k.moment_dtype == DType::fp32) {
        store(k.moments, at, slots[slot]);
        continue;
      }
      const StochasticRounding round(k.state->updates, slot);
      Pack<uint16_t, kUpdateWidth> rounded;
#pragma unroll
      for (int i = 0; i < kUpdateWidth; ++i)
        rounded.items[i] = round(slots[slot][i], static_cast<uint32_t>(offset + i));
      store(k.moments, at, rounded);
    }
  }
};

template <class Rule>
__device__ TensorNorms squares_at(const Rule& rule, const MeasureChunks& k, int64_t offset) {
  const int64_t chunk = offset / kChunkSize;
  const UpdatePack scaled = load_gradient(k, offset);
  const auto weight = load<float, kUpdateWidth>(k.weights, offset);
  [[maybe_unused]] const MomentPacks<HasDirection<Rule> ? kSlotsOf<Rule> : 0> moments(k, offset);
  const int length = k.chunk_lengths[chunk] - static_cast<int>(offset % kChunkSize);
  TensorNorms squares;
#pragma unroll
  for (int i = 0; i < kUpdateWidth; ++i) {
    if (i >= length) continue;
    const float gradient = scaled[i] * k.state->gradient_factor;
    squares.weight += weight[i] * weight[i];
    squares.gradient += gradient * gradient;
    if constexpr (HasDirection<Rule>) {
      auto state = gather_state<Rule>([&](int slot) -> const float& { return moments.slots[slot].items[i]; });
      const float direction =
          rule.direction(weight[i], state, gradient, k.chunk_settings[chunk].scalars(*k.lr, *k.state));
      squares.direction += direction * direction;
    }
  }
  return squares;
}

// measure_chunks: the first half of the per-tensor norms, for a rule such as LARS or LAMB.
//
// Computes  For each trainable chunk, the sums of the squares of the weight, of the unscaled gradient, and of
//           the rule's direction if it has one. Padding is left out, and a skipped step does nothing.
// Bytes     Per parameter in fp32, 8 read (gradient, weight), and for a direction 4 more for each moment. Per
//           chunk of 64, 12 written.
// Launch    256 threads a block, 4 elements a thread. Half a warp holds a chunk, so its sums need shuffles
//           only.
template <class Rule>
__global__ void __launch_bounds__(kBlockSize) measure_chunks_kernel(Rule rule, MeasureChunks k) {
  if (k.state->skip != 0) return;
  const int64_t offset = k.trainable_begin + item_index() * kUpdateWidth;
  // Threads past the end stay for the shuffles.
  TensorNorms squares = offset < k.count ? squares_at(rule, k, offset) : TensorNorms{};
#pragma unroll
  for (int lanes = kChunkSize / kUpdateWidth / 2; lanes > 0; lanes /= 2) {
    squares.weight += __shfl_xor_sync(kAllLanes, squares.weight, lanes);
    squares.gradient += __shfl_xor_sync(kAllLanes, squares.gradient, lanes);
    if constexpr (HasDirection<Rule>)
      squares.direction += __shfl_xor_sync(kAllLanes, squares.direction, lanes);
  }
  if (offset < k.count && offset % kChunkSize == 0) k.squares[offset / kChunkSize] = squares;
}

// update: one step of the rule, with all else that touches a weight.
//
// Computes  rule(weight, moments, gradient * gradient_factor) for a trainable element, and
//           weight += rate * (gradient * mean_factor - weight) for a running statistic. Then the 16-bit copy,
//           and average = weight + decay * (average - weight). A skipped step writes nothing.
// Bytes     Per parameter, for momentum with a 16-bit copy and an EMA: 16 read (gradient, weight, velocity,
//           average) + 14 written (weight, velocity, average, copy). A second fp32 moment adds 8.
// Launch    256 threads a block, 4 elements a thread.
template <class Rule>
__global__ void __launch_bounds__(kBlockSize) update_kernel(Rule rule, Update k) {
  const int64_t offset = item_index() * kUpdateWidth;
  if (offset >= k.count || k.state->skip != 0) return;
  const TensorSettings settings = k.chunk_settings[offset / kChunkSize];
  if (settings.rate == 0) return;

  float* const averages = k.moves_average() ? k.average : nullptr;
  const auto average = load_or<float, kUpdateWidth>(averages, offset, 0);
  auto weight = load<float, kUpdateWidth>(k.weights, offset);
  const UpdatePack gradient = load_gradient(k, offset);
  const float decay = k.average_decay(offset);
  if (offset >= k.trainable_begin) {
    MomentPacks<kSlotsOf<Rule>> moments(k, offset);
    const TensorNorms norms = kTakesNorms<Rule> ? k.norms[offset / kChunkSize] : TensorNorms{};
    const StepScalars step = settings.scalars(*k.lr, *k.state);
    const float factor = k.state->gradient_factor;
#pragma unroll
    for (int i = 0; i < kUpdateWidth; ++i) {
      const auto slot_at = [&](int slot) -> float& { return moments.slots[slot].items[i]; };
      apply_rule(rule, weight.items[i], slot_at, gradient[i] * factor, step, norms);
    }
    moments.write(k, offset);
  } else {
#pragma unroll
    for (int i = 0; i < kUpdateWidth; ++i) weight.set(i, k.follow(weight[i], gradient[i], settings.rate));
  }

  store(k.weights, offset, weight);
  if (k.half_weights != nullptr) {
    const auto weight_at = [&](int i) { return weight[i]; };
    k.half_dtype == DType::fp16 ? store_each<__half, kUpdateWidth>(k.half_weights, offset, weight_at)
                                : store_each<__nv_bfloat16, kUpdateWidth>(k.half_weights, offset, weight_at);
  }
  if (averages != nullptr) {
    store_each<float, kUpdateWidth>(averages, offset,
                                    [&](int i) { return move_average(average[i], weight[i], decay); });
  }
}

template <class Rule>
void enqueue_update(const Update& k, CudaStream stream) {
  launch(update_kernel<Rule>, thread_per_item(k.count / kUpdateWidth), stream, k.rule.as<Rule>(), k);
}

template <class Rule>
void enqueue_measure(const MeasureChunks& k, CudaStream stream) {
  launch(measure_chunks_kernel<Rule>, thread_per_item((k.count - k.trainable_begin) / kUpdateWidth), stream,
         k.rule.as<Rule>(), k);
}

template <class Rule>
CudaRule cuda_rule() {
  CudaRule code{.update = enqueue_update<Rule>};
  if constexpr (kTakesNorms<Rule>) code.measure = enqueue_measure<Rule>;
  return code;
}

}  // namespace kiln::kernels
