#include "kernels/update.h"

#include <numeric>

#include "cpu/tile.h"
#include "kernels/stochastic_rounding.h"

namespace kiln::kernels {

using namespace cpu;

namespace {

// Short enough for a run of every buffer to stay in the L1 cache from one loop over it to the next.
constexpr int kMaxRun = 8 * kChunkSize;

// Where they lie if they are fp32, and otherwise in `scratch`.
template <class Kernel>
const float* gradients_at(const Kernel& k, int64_t offset, int count, float* scratch) {
  if (offset < k.half_begin) return k.gradients + offset;
  widen(k.half_dtype, static_cast<const uint16_t*>(k.half_gradients) + (offset - k.half_begin), scratch,
        count);
  return scratch;
}

// A run's operands in fp32. `Float` is const where the moments are only read.
template <class Float>
struct RunOperands {
  template <class Kernel>
  RunOperands(const Kernel& k, int64_t offset, int count)
      : run{count, k.chunk_settings[offset / kChunkSize].scalars(*k.lr, *k.state), k.state->gradient_factor,
            gradients_at(k, offset, count, widened_gradients)} {
    for (int slot = 0; k.moments != nullptr && slot < k.rule.code->slots; ++slot) {
      const int64_t at = slot * k.count + offset;
      slots[slot] = k.moment_dtype == DType::fp32 ? static_cast<Float*>(k.moments) + at : widened_slots[slot];
      if (k.moment_dtype != DType::fp32)
        widen(k.moment_dtype, static_cast<const uint16_t*>(k.moments) + at, widened_slots[slot], count);
    }
  }

  alignas(64) float widened_gradients[kMaxRun];
  alignas(64) float widened_slots[kMaxSlots][kMaxRun];
  RuleRun run;
  Float* slots[kMaxSlots] = {};
};

// Calls body(offset, count) for the runs of chunks, from `begin` on, that can be treated as one.
template <class Kernel, class Body>
void for_runs(const Kernel& k, int64_t begin, const TensorNorms* norms, const Body& body) {
  const auto continues = [&](int64_t offset) {
    const int64_t chunk = offset / kChunkSize;
    if (offset == k.trainable_begin || offset == k.half_begin) return false;
    if (k.chunk_settings[chunk] != k.chunk_settings[chunk - 1]) return false;
    return norms == nullptr || offset < k.trainable_begin || norms[chunk] == norms[chunk - 1];
  };
  for_tiles(k.count - begin, [&](int64_t tile, int length) {
    const int64_t end = begin + tile + length;
    for (int64_t offset = begin + tile; offset < end;) {
      int count = kChunkSize;
      while (count < kMaxRun && offset + count < end && continues(offset + count)) count += kChunkSize;
      body(offset, count);
      offset += count;
    }
  });
}

float sum_of_squares(const float* values, int count, float factor = 1) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; ++i) sum += (values[i] * factor) * (values[i] * factor);
  return sum;
}

void apply_rule(const Update& k, int64_t offset, int count) {
  const RunOperands<float> operands(k, offset, count);
  const TensorNorms norms = k.norms != nullptr ? k.norms[offset / kChunkSize] : TensorNorms{};
  k.rule.code->cpu.apply(k.rule, operands.run, norms, k.weights + offset, operands.slots);
  for (int slot = 0; k.moment_dtype != DType::fp32 && slot < k.rule.code->slots; ++slot) {
    const StochasticRounding round(k.state->updates, slot);
    const float* exact = operands.slots[slot];
    uint16_t* stored = static_cast<uint16_t*>(k.moments) + slot * k.count + offset;
    for (int i = 0; i < count; ++i) stored[i] = round(exact[i], static_cast<uint32_t>(offset) + i);
  }
}

}  // namespace

void run(const CheckGradients& k) {
  const int64_t chunks = k.count / kChunkSize;
  const int64_t parts = std::min<int64_t>(ceil_div(k.count, kTile), CheckGradients::kMaxPartials);
  const float loss_scale = k.state->loss_scale;
  parallel_for(parts, [&](int64_t part) {
    float sums[kChunkSize] = {};
    float widened[kChunkSize];
    for (int64_t chunk = chunks * part / parts; chunk < chunks * (part + 1) / parts; ++chunk) {
      const float factor = k.norm_factor(chunk * kChunkSize, loss_scale);
      const float* gradients = gradients_at(k, chunk * kChunkSize, kChunkSize, widened);
      for (int i = 0; i < kChunkSize; ++i) sums[i] += (gradients[i] * factor) * (gradients[i] * factor);
    }
    k.partials[part] = std::accumulate(sums, sums + kChunkSize, 0.0F);
  });
  k.decide(std::accumulate(k.partials, k.partials + parts, 0.0F));
}

void run(const MeasureChunks& k) {
  if (k.state->skip != 0) return;
  const RuleCode& code = *k.rule.code;
  for_runs(k, k.trainable_begin, nullptr, [&](int64_t offset, int count) {
    const RunOperands<const float> operands(k, offset, count);
    alignas(64) float directions[kMaxRun];
    if (code.has_direction)
      code.cpu.direct(k.rule, operands.run, k.weights + offset, operands.slots, directions);
    for (int first = 0; first < count; first += kChunkSize) {
      const int64_t chunk = (offset + first) / kChunkSize;
      const int length = k.chunk_lengths[chunk];
      k.squares[chunk] = {sum_of_squares(k.weights + offset + first, length),
                          sum_of_squares(operands.run.gradients + first, length, k.state->gradient_factor),
                          code.has_direction ? sum_of_squares(directions + first, length) : 0};
    }
  });
}

void run(const TotalNorms& k) {
  if (k.state->skip != 0) return;
  parallel_for(k.tensors, [&](int64_t tensor) {
    TensorNorms* const first = k.norms + k.first_chunks[tensor];
    TensorNorms* const end = k.norms + k.first_chunks[tensor + 1];
    const auto norm = [&](float TensorNorms::*member) {
      const auto add = [=](double sum, const TensorNorms& squares) { return sum + squares.*member; };
      return static_cast<float>(std::sqrt(std::accumulate(first, end, 0.0, add)));
    };
    std::fill(
        first, end,
        TensorNorms{norm(&TensorNorms::weight), norm(&TensorNorms::gradient), norm(&TensorNorms::direction)});
  });
}

void run(const Update& k) {
  if (k.state->skip != 0) return;
  for_runs(k, 0, k.norms, [&](int64_t offset, int count) {
    const float rate = k.chunk_settings[offset / kChunkSize].rate;
    if (rate == 0) return;
    float* weights = k.weights + offset;
    if (offset >= k.trainable_begin) {
      apply_rule(k, offset, count);
    } else {
      for (int i = 0; i < count; ++i) weights[i] = k.follow(weights[i], k.gradients[offset + i], rate);
    }

    if (k.half_weights != nullptr)
      narrow(k.half_dtype, weights, static_cast<uint16_t*>(k.half_weights) + offset, count);
    if (!k.moves_average()) return;
    const float decay = k.average_decay(offset);
    float* average = k.average + offset;
#pragma omp simd
    for (int i = 0; i < count; ++i) average[i] = move_average(average[i], weights[i], decay);
  });
}

}  // namespace kiln::kernels
