// The update: two launches over the flat buffers, for any number of tensors. The first decides, on the
// device, whether the step counts and how to scale it; the second applies it. A rule that takes sums,
// keeps scalars or works on matrices has more between them.
//
// Bytes a parameter, for momentum with a 16-bit copy and an EMA: 4 in the check; then 16 read (gradient,
// weight, velocity, average) and 14 written (weight, velocity, average, copy). 34 in all.
#pragma once

#include "kernels/rule.h"

namespace kiln::kernels {

/// Tensors start at multiples of this in the flat buffers, so a chunk belongs to one tensor.
inline constexpr int kChunkSize = 64;

/// For a kernel's `half_begin`: the gradients are all in fp32. Otherwise those from that element on are in
/// `half_gradients`, which starts with that element.
inline constexpr int64_t kNoHalfGradients = INT64_MAX;

/// Lives on the device from step to step.
struct UpdateState {
  float loss_scale = 1;  ///< First, so that backward can read it as a scalar.
  int32_t steps_at_scale = 0;
  int32_t hopeless_steps = 0;  ///< Skipped in a row, with no lower scale left to try.
  int32_t skip = 0;            ///< Whether the latest step was skipped.
  int64_t updates = 0;
  int64_t skipped = 0;
  float gradient_norm = 0;    ///< Of the latest step, unscaled and before clipping.
  float gradient_factor = 0;  ///< Unscales, averages and clips.
  float average_decay = 0;
  int32_t moves_average = 0;  ///< Whether the latest update is one that the EMA follows.
  float count = 0;            ///< `updates`, for the tensor algebra.
};

/// A fixed scale has min == max.
struct LossScalePolicy {
  float min = 1;
  float max = 1;
  float initial = max;
  int32_t growth_interval = 2000;
};

inline constexpr LossScalePolicy kDynamicLossScale{.min = 1, .max = 0x1p24F, .initial = 0x1p16F};

/// Finds the gradient's norm, which is not finite exactly when the step overflowed, and moves the state on.
struct CheckGradients {
  static constexpr const char* kName = "check_gradients";
  static constexpr int kMaxPartials = 1056;
  int64_t count;
  int64_t trainable_begin;  ///< Earlier elements are checked, but are no part of the norm.
  float mean_factor;        ///< 1 / the number of batches that were summed.
  float max_norm;           ///< 0 for no clipping.
  float average_decay;
  int32_t average_interval = 1;
  LossScalePolicy policy;
  int64_t half_begin = kNoHalfGradients;
  DType half_dtype;
  const float* gradients;
  const void* half_gradients;
  float* partials;   ///< Scratch, kMaxPartials.
  unsigned* ticket;  ///< See last_block.cuh.
  UpdateState* state;

  /// What the element at `index` is multiplied by before it is squared. 0 still lets Inf and NaN through.
  KILN_HOST_DEVICE float norm_factor(int64_t index, float loss_scale) const {
    return index < trainable_begin ? 0 : mean_factor / loss_scale;
  }

  KILN_HOST_DEVICE void decide(float sum_of_squares) const {
    UpdateState& s = *state;
    s.gradient_norm = sqrtf(sum_of_squares);
    s.skip = sum_of_squares < INFINITY ? 0 : 1;  // NaN compares false.
    if (s.skip != 0) {
      ++s.skipped;
      s.steps_at_scale = 0;
      if (s.loss_scale <= policy.min) ++s.hopeless_steps;
      s.loss_scale = fmaxf(s.loss_scale / 2, policy.min);
      return;
    }
    const float clip = max_norm > 0 ? fminf(1, max_norm / (s.gradient_norm + 1e-6F)) : 1;
    s.gradient_factor = clip * mean_factor / s.loss_scale;
    s.hopeless_steps = 0;
    const float updates = s.count = static_cast<float>(++s.updates);
    s.average_decay = fminf(average_decay, (1 + updates) / (10 + updates));
    // One move stands for all those left out, so that the average reaches as far back.
    if (average_interval > 1) s.average_decay = powf(s.average_decay, static_cast<float>(average_interval));
    s.moves_average = s.updates % average_interval == 0 ? 1 : 0;
    if (++s.steps_at_scale >= policy.growth_interval) {
      s.steps_at_scale = 0;
      s.loss_scale = fminf(s.loss_scale * 2, policy.max);
    }
  }
};

struct TensorSettings {
  /// A factor on the learning rate, or a statistic's momentum. 0 leaves the tensor alone.
  float rate = 0;
  float weight_decay = 0;

  bool operator==(const TensorSettings&) const = default;

  KILN_HOST_DEVICE StepScalars scalars(float lr, const UpdateState& state) const {
    return {lr * rate, weight_decay, static_cast<int32_t>(state.updates)};
  }
};

/// One of the tensors that a rule trains.
struct RuleTensor {
  static constexpr int64_t kElsewhere = -1;

  TensorShape shape;
  int32_t begin;  ///< Among its launch's elements.
  // For a matrix rule: where it lies among the directions and among their transforms, and its rows' stride.
  int64_t direction = kElsewhere;  ///< If another rank transforms it.
  int64_t transformed = 0;
  int32_t stride = 0;

  KILN_HOST_DEVICE int32_t first_chunk() const { return begin / kChunkSize; }
  KILN_HOST_DEVICE int32_t end_chunk() const { return (begin + shape.elements() - 1) / kChunkSize + 1; }
  KILN_HOST_DEVICE int32_t place_of(int32_t element) const {
    return element / shape.columns * stride + element % shape.columns;
  }
};

/// What the launches that call a rule share. They cover one stretch of the flat buffers, and indices count
/// from its start. Chunks at a rate of 0 are left alone, and a skipped step writes nothing.
struct RuleOperands {
  ErasedRule rule;
  int64_t first = 0;  ///< Where the stretch starts.
  int64_t count;      ///< A multiple of kChunkSize.
  int64_t trainable_begin;
  float mean_factor;
  bool average_statistics;  ///< If not, the EMA takes the live running statistics.
  int64_t half_begin = kNoHalfGradients;
  DType half_dtype;
  DType moment_dtype = DType::fp32;  ///< Or bf16, which is rounded stochastically.
  DType matrix_dtype = DType::fp32;
  int32_t tensor_count = 0;
  float own_share = 1;  ///< Of the stretch, for counting bytes. The rest belongs to other rules.
  const float* lr;
  const UpdateState* state;
  const TensorSettings* chunk_settings;
  const int32_t* chunk_tensors;  ///< Places in `tensors`. Both are left out unless the rule knows its tensor.
  const RuleTensor* tensors;
  const float* gradients;
  const void* half_gradients;
  float* weights;
  void* moments[kMaxSlots];
  float* chunk_sums;  ///< [chunks][the rule's sums].
  const float* sums;  ///< [tensors][the rule's sums].
  float* scalars;
  void* matrices;      ///< The directions, or their transforms.
  void* half_weights;  ///< May be left out.
  float* average;      ///< May be left out.

  KILN_HOST_DEVICE bool moves_average() const { return average != nullptr && state->moves_average != 0; }

  KILN_HOST_DEVICE float follow(float statistic, float batch_sum, float momentum) const {
    return statistic + momentum * (batch_sum * mean_factor - statistic);
  }

  KILN_HOST_DEVICE float average_decay(int64_t index) const {
    return index < trainable_begin && !average_statistics ? 0 : state->average_decay;
  }
};

/// Each chunk's share of its tensor's sums.
struct MeasureChunks : RuleOperands {
  static constexpr const char* kName = "measure_chunks";
};

/// From the chunks' sums to their tensors'.
struct TotalSums {
  static constexpr const char* kName = "total_sums";
  int32_t tensor_count;
  int32_t width;  ///< Sums to a chunk, and to a tensor.
  const UpdateState* state;
  const RuleTensor* tensors;
  const float* chunk_sums;
  float* sums;
};

/// Calls the rule's `advance` once, with the sums over all its tensors.
struct AdvanceScalars : RuleOperands {
  static constexpr const char* kName = "advance_scalars";
};

/// Calls a matrix rule's `prepare`, and writes each direction to its place in its batch.
struct PrepareMatrices : RuleOperands {
  static constexpr const char* kName = "prepare_matrices";
};

/// Applies the rule to the trainable elements, and moves the running statistics before them toward the batch
/// statistics that sit in their place in `gradients`.
struct Update : RuleOperands {
  static constexpr const char* kName = "update";
};

/// state = value, unless the step is skipped.
struct KeepState {
  static constexpr const char* kName = "keep_state";
  int64_t count;
  const UpdateState* update;
  const float* value;
  float* state;
};

KILN_HOST_DEVICE inline float move_average(float average, float weight, float decay) {
  return weight + decay * (average - weight);
}

void run(const CheckGradients& kernel);
void run(const MeasureChunks& kernel);
void run(const TotalSums& kernel);
void run(const AdvanceScalars& kernel);
void run(const PrepareMatrices& kernel);
void run(const KeepState& kernel);
void run(const Update& kernel);

void enqueue(const CheckGradients& kernel, CudaStream stream);
void enqueue(const MeasureChunks& kernel, CudaStream stream);
void enqueue(const TotalSums& kernel, CudaStream stream);
void enqueue(const AdvanceScalars& kernel, CudaStream stream);
void enqueue(const PrepareMatrices& kernel, CudaStream stream);
void enqueue(const KeepState& kernel, CudaStream stream);
void enqueue(const Update& kernel, CudaStream stream);

}  // namespace kiln::kernels
