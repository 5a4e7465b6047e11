// The launches of the update that call the rule. A thread takes 4 adjacent elements, which share a tensor:
// 16-byte accesses to each fp32 buffer, and one lookup of the tensor's settings. Storage types are branches
// that whole warps take alike, so a rule compiles to one kernel for each stage that it has.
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

__device__ inline UpdatePack load_typed(DType dtype, const void* base, int64_t offset) {
  if (dtype == DType::fp32) return load<float, kUpdateWidth>(base, offset);
  return dtype == DType::fp16 ? load_widened<__half>(base, offset)
                              : load_widened<__nv_bfloat16>(base, offset);
}

__device__ inline void store_typed(DType dtype, void* base, int64_t offset, const UpdatePack& pack) {
  const auto at = [&](int i) { return pack[i]; };
  if (dtype == DType::fp32) return store(base, offset, pack);
  dtype == DType::fp16 ? store_each<__half, kUpdateWidth>(base, offset, at)
                       : store_each<__nv_bfloat16, kUpdateWidth>(base, offset, at);
}

__device__ inline UpdatePack load_gradient(const RuleOperands& k, int64_t offset) {
  if (offset < k.half_begin) return load<float, kUpdateWidth>(k.gradients, offset);
  return k.half_dtype == DType::fp16 ? load_widened<__half>(k.half_gradients, offset - k.half_begin)
                                     : load_widened<__nv_bfloat16>(k.half_gradients, offset - k.half_begin);
}

/// The state of a thread's elements, in registers.
template <int Slots>
struct MomentPacks {
  UpdatePack slots[Slots > 0 ? Slots : 1];

  __device__ MomentPacks(const RuleOperands& k, int64_t offset) {
#pragma unroll
    for (int slot = 0; slot != Slots; ++slot) {
      slots[slot] = k.moment_dtype == DType::fp32 ? load<float, kUpdateWidth>(k.moments[slot], offset)
                                                  : load_widened<__nv_bfloat16>(k.moments[slot], offset);
    }
  }

  __device__ void write(const RuleOperands& k, int64_t offset) const {
#pragma unroll
    for (int slot = 0; slot != Slots; ++slot) {
      if (k.moment_dtype == DType::fp32) {
        store(k.moments[slot], offset, slots[slot]);
        continue;
      }
      const StochasticRounding round(k.state->updates, slot);
      Pack<uint16_t, kUpdateWidth> rounded;
#pragma unroll
      for (int i = 0; i < kUpdateWidth; ++i)
        rounded.items[i] = round(slots[slot][i], static_cast<uint32_t>(k.first + offset + i));
      store(k.moments[slot], offset, rounded);
    }
  }
};

/// A thread's elements in their tensor. They may end, or begin, in the padding after it.
struct OwnElements {
  __device__ OwnElements(const RuleOperands& k, int64_t offset)
      : tensor(k.tensors[k.chunk_tensors[offset / kChunkSize]]),
        first(static_cast<int32_t>(offset) - tensor.begin),
        length(tensor.shape.elements() - first) {}

  /// Whether they are one vector in a matrix that begins at `start`.
  __device__ bool is_vector_at(int64_t start) const {
    return length > 0 && (start | tensor.stride | tensor.shape.columns) % kUpdateWidth == 0;
  }

  __device__ UpdatePack load_transformed(const RuleOperands& k) const {
    if (is_vector_at(tensor.transformed))
      return load_typed(k.matrix_dtype, k.matrices, tensor.transformed + tensor.place_of(first));
    return lanes<kUpdateWidth>([&](int i) {
      return i < length ? load_as(k.matrix_dtype, k.matrices, tensor.transformed + tensor.place_of(first + i))
                        : 0;
    });
  }

  __device__ void store_directions(const RuleOperands& k, const UpdatePack& directions) const {
    if (tensor.direction == RuleTensor::kElsewhere) return;
    if (is_vector_at(tensor.direction))
      return store_typed(k.matrix_dtype, k.matrices, tensor.direction + tensor.place_of(first), directions);
#pragma unroll
    for (int i = 0; i < kUpdateWidth; ++i) {
      if (i < length)
        store_as(k.matrix_dtype, k.matrices, tensor.direction + tensor.place_of(first + i), directions[i]);
    }
  }

  RuleTensor tensor;
  int32_t first;
  int32_t length;
};

template <bool kWithSums, class Rule>
__device__ RuleCalls<Rule> calls_at(const Rule& rule, const RuleOperands& k, int64_t offset,
                                    TensorSettings settings) {
  RuleContext context{settings.scalars(*k.lr, *k.state), {}, nullptr, k.scalars};
  if constexpr (KnowsTensor<Rule>) {
    const int32_t tensor = k.chunk_tensors[offset / kChunkSize];
    context.tensor = k.tensors[tensor].shape;
    if constexpr (kWithSums) context.sums = k.sums + tensor * kFloatsIn<TermsOf<Rule>>;
  }
  return {rule, context};
}

template <class Rule>
__device__ void add_terms(const Rule& rule, const RuleOperands& k, int64_t offset, TensorSettings settings,
                          float (&sums)[kFloatsIn<TermsOf<Rule>>]) {
  const UpdatePack gradient = load_gradient(k, offset);
  const auto weight = load<float, kUpdateWidth>(k.weights, offset);
  const MomentPacks<HasSums<Rule> || HasDirection<Rule> ? kSlotsOf<Rule> : 0> moments(k, offset);
  const RuleCalls<Rule> calls = calls_at<false>(rule, k, offset, settings);
  const int length = OwnElements(k, offset).length;
#pragma unroll
  for (int i = 0; i < kUpdateWidth; ++i) {
    if (i >= length) continue;
    const auto slot_at = [&](int slot) { return moments.slots[slot][i]; };
    float terms[kFloatsIn<TermsOf<Rule>>];
    scatter_floats(calls.measure(weight[i], slot_at, gradient[i] * k.state->gradient_factor),
                   [&](int sum) -> float& { return terms[sum]; });
#pragma unroll
    for (int sum = 0; sum < kFloatsIn<TermsOf<Rule>>; ++sum) sums[sum] += terms[sum];
  }
}

// measure_chunks: the first half of the per-tensor sums, for a rule such as LAMB or a cautious one.
//
// Computes  For each of the rule's chunks, the sums of what its `measure` returns, or of the squares of the
//           weight, the unscaled gradient and its direction. Padding is left out.
// Bytes     Per parameter in fp32, 8 read (gradient, weight), and 4 more for each moment that the rule looks
//           at. Per chunk of 64, 4 written for each sum.
// Launch    256 threads a block, 4 elements a thread. Half a warp holds a chunk, so its sums need shuffles
//           only.
template <class Rule>
__global__ void __launch_bounds__(kBlockSize) measure_chunks_kernel(Rule rule, RuleOperands k) {
  constexpr int kSums = kFloatsIn<TermsOf<Rule>>;
  if (k.state->skip != 0) return;
  const int64_t offset = k.trainable_begin + item_index() * kUpdateWidth;
  // Threads with no work stay for the shuffles.
  const TensorSettings settings = offset < k.count ? k.chunk_settings[offset / kChunkSize] : TensorSettings{};
  float sums[kSums] = {};
  if (settings.rate != 0) add_terms(rule, k, offset, settings, sums);
#pragma unroll
  for (int sum = 0; sum < kSums; ++sum) {
#pragma unroll
    for (int lanes = kChunkSize / kUpdateWidth / 2; lanes > 0; lanes /= 2)
      sums[sum] += __shfl_xor_sync(kAllLanes, sums[sum], lanes);
    if (settings.rate != 0 && offset % kChunkSize == 0)
      k.chunk_sums[offset / kChunkSize * kSums + sum] = sums[sum];
  }
}

// advance_scalars: moves a rule's scalar state on.
//
// Computes  rule.advance(scalars, step), where the step's sums are those of all the rule's tensors together.
// Bytes     4 read for each sum of each tensor.
// Launch    One warp, which adds the tensors up in a fixed order.
template <class Rule>
__global__ void __launch_bounds__(kWarpSize) advance_scalars_kernel(Rule rule, RuleOperands k) {
  constexpr int kSums = kFloatsIn<TermsOf<Rule>>;
  if (k.state->skip != 0) return;
  float totals[kMaxSums] = {};
#pragma unroll
  for (int sum = 0; sum != kSums; ++sum) {
    for (int tensor = static_cast<int>(threadIdx.x); tensor < k.tensor_count; tensor += kWarpSize)
      totals[sum] += k.sums[tensor * kSums + sum];
    totals[sum] = warp_sum(totals[sum]);
  }
  if (threadIdx.x != 0) return;
  RuleCalls<Rule>(rule, {TensorSettings{1, 0}.scalars(*k.lr, *k.state), {}, totals, k.scalars})
      .advance(k.scalars);
}

// prepare_matrices: a matrix rule's first stage, which also gathers its tensors into batches.
//
// Computes  direction = rule.prepare(moments, gradient * gradient_factor), at its place in its batch. The
//           moments of every tensor move on, and only this rank's directions are written.
// Bytes     Per parameter, for Muon in bf16: 8 read (gradient, velocity) + 6 written (velocity, direction).
// Launch    256 threads a block, 4 elements a thread.
template <class Rule>
__global__ void __launch_bounds__(kBlockSize) prepare_matrices_kernel(Rule rule, RuleOperands k) {
  const int64_t offset = k.trainable_begin + item_index() * kUpdateWidth;
  if (offset >= k.count || k.state->skip != 0) return;
  const TensorSettings settings = k.chunk_settings[offset / kChunkSize];
  if (settings.rate == 0) return;

  const UpdatePack gradient = load_gradient(k, offset);
  MomentPacks<kSlotsOf<Rule>> moments(k, offset);
  const RuleCalls<Rule> calls = calls_at<true>(rule, k, offset, settings);
  const UpdatePack directions = lanes<kUpdateWidth>([&](int i) {
    const auto slot_at = [&](int slot) -> float& { return moments.slots[slot].items[i]; };
    return calls.prepare(slot_at, gradient[i] * k.state->gradient_factor);
  });
  moments.write(k, offset);
  OwnElements(k, offset).store_directions(k, directions);
}

// update: one step of the rule, with all else that touches a weight.
//
// Computes  rule(weight, moments, gradient * gradient_factor) for a trainable element, and
//           weight += rate * (gradient * mean_factor - weight) for a running statistic. Then the 16-bit copy,
//           and average = weight + decay * (average - weight). A matrix rule is given its transform in
//           place of the gradient.
// Bytes     Per parameter, for momentum with a 16-bit copy and an EMA: 16 read (gradient, weight, velocity,
//           average) + 14 written (weight, velocity, average, copy). A second fp32 moment adds 8.
// Launch    256 threads a block, 4 elements a thread. The bounds' second figure keeps ptxas from spilling to
//           save a register.
template <class Rule>
__global__ void __launch_bounds__(kBlockSize, 1) update_kernel(Rule rule, RuleOperands k) {
  const int64_t offset = item_index() * kUpdateWidth;
  if (offset >= k.count || k.state->skip != 0) return;
  const TensorSettings settings = k.chunk_settings[offset / kChunkSize];
  if (settings.rate == 0) return;

  float* const averages = k.moves_average() ? k.average : nullptr;
  const auto average = load_or<float, kUpdateWidth>(averages, offset, 0);
  auto weight = load<float, kUpdateWidth>(k.weights, offset);
  const bool is_transformed = OnMatrices<Rule> && offset >= k.trainable_begin;
  const UpdatePack gradient =
      is_transformed ? OwnElements(k, offset).load_transformed(k) : load_gradient(k, offset);
  const float decay = k.average_decay(offset);
  if (offset >= k.trainable_begin) {
    MomentPacks<AppliesState<Rule> ? kSlotsOf<Rule> : 0> moments(k, offset);
    const RuleCalls<Rule> calls = calls_at<true>(rule, k, offset, settings);
    const float factor = is_transformed ? 1 : k.state->gradient_factor;
#pragma unroll
    for (int i = 0; i < kUpdateWidth; ++i) {
      const auto slot_at = [&](int slot) -> float& { return moments.slots[slot].items[i]; };
      calls.apply(weight.items[i], slot_at, gradient[i] * factor);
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

inline LaunchShape thread_per_pack(int64_t elements) { return thread_per_item(elements / kUpdateWidth); }

template <class Rule>
CudaRule cuda_rule() {
  CudaRule code;
  code.update = [](const RuleOperands& k, CudaStream stream) {
    launch(update_kernel<Rule>, thread_per_pack(k.count), stream, k.rule.as<Rule>(), k);
  };
  if constexpr (HasSums<Rule> || TakesNorms<Rule>) {
    code.measure = [](const RuleOperands& k, CudaStream stream) {
      launch(measure_chunks_kernel<Rule>, thread_per_pack(k.count - k.trainable_begin), stream,
             k.rule.as<Rule>(), k);
    };
  }
  if constexpr (HasScalars<Rule>) {
    code.advance = [](const RuleOperands& k, CudaStream stream) {
      launch(advance_scalars_kernel<Rule>, {dim3(1), dim3(kWarpSize)}, stream, k.rule.as<Rule>(), k);
    };
  }
  if constexpr (OnMatrices<Rule>) {
    code.prepare = [](const RuleOperands& k, CudaStream stream) {
      launch(prepare_matrices_kernel<Rule>, thread_per_pack(k.count - k.trainable_begin), stream,
             k.rule.as<Rule>(), k);
    };
  }
  return code;
}

}  // namespace kiln::kernels
