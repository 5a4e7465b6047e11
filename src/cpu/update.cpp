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

// A run's operands in fp32. It stops short of the padding after a tensor, if the rule knows its tensor.
class Operands {
 public:
  Operands(const RuleOperands& k, int64_t offset, int count) : k_(k), offset_(offset) {
    const int64_t chunk = offset / kChunkSize;
    run = {.count = count,
           .context = {.step = k.chunk_settings[chunk].scalars(*k.lr, *k.state), .scalars = k.scalars},
           .weights = k.weights != nullptr ? k.weights + offset : nullptr};
    if (k.tensors != nullptr) {
      const int64_t index = k.chunk_tensors[chunk];
      tensor = k.tensors + index;
      run.count =
          static_cast<int>(std::min<int64_t>(count, tensor->begin + tensor->shape.elements() - offset));
      run.context.tensor = tensor->shape;
      if (k.sums != nullptr) run.context.sums = k.sums + index * k.rule.code->sums;
    }
    for (int slot = 0; slot < kMaxSlots && k.moments[slot] != nullptr; ++slot) {
      const bool is_fp32 = k.moment_dtype == DType::fp32;
      run.slots[slot] = is_fp32 ? static_cast<float*>(k.moments[slot]) + offset : widened_slots_[slot];
      if (!is_fp32) widen(k.moment_dtype, narrow_slot(slot), widened_slots_[slot], run.count);
    }
  }

  const RuleRun& with_gradients() {
    run.gradient_factor = k_.state->gradient_factor;
    run.gradients = gradients_at(k_, offset_, run.count, values_);
    return run;
  }

  const RuleRun& with_transformed() {
    for_rows(tensor->transformed, [&](void* row, int first, int length) {
      if (k_.matrix_dtype == DType::fp32)
        std::copy_n(static_cast<float*>(row), length, values_ + first);
      else
        widen(k_.matrix_dtype, static_cast<uint16_t*>(row), values_ + first, length);
    });
    run.gradients = values_;
    return run;
  }

  void store_directions(const float* directions) const {
    if (tensor->direction == RuleTensor::kElsewhere) return;
    for_rows(tensor->direction, [&](void* row, int first, int length) {
      if (k_.matrix_dtype == DType::fp32)
        std::copy_n(directions + first, length, static_cast<float*>(row));
      else
        narrow(k_.matrix_dtype, directions + first, static_cast<uint16_t*>(row), length);
    });
  }

  void store_slots() const {
    for (int slot = 0; k_.moment_dtype != DType::fp32 && slot < kMaxSlots && run.slots[slot] != nullptr;
         ++slot) {
      const StochasticRounding round(k_.state->updates, slot);
      const float* exact = run.slots[slot];
      uint16_t* stored = narrow_slot(slot);
      const auto first = static_cast<uint32_t>(k_.first + offset_);
      const int count = run.count;
      for (int i = 0; i < count; ++i) stored[i] = round(exact[i], first + i);
    }
  }

  RuleRun run;
  const RuleTensor* tensor = nullptr;

 private:
  uint16_t* narrow_slot(int slot) const { return static_cast<uint16_t*>(k_.moments[slot]) + offset_; }

  // Calls visit(address, first, length) for each part of the run that is one row of the matrix at `start`.
  template <class Visit>
  void for_rows(int64_t start, const Visit& visit) const {
    const int32_t columns = tensor->shape.columns;
    for (int first = 0; first < run.count;) {
      const auto element = static_cast<int32_t>(offset_ - tensor->begin) + first;
      const int length = std::min(run.count - first, columns - element % columns);
      visit(static_cast<std::byte*>(k_.matrices) +
                (start + tensor->place_of(element)) * size_of(k_.matrix_dtype),
            first, length);
      first += length;
    }
  }

  const RuleOperands& k_;
  int64_t offset_;
  alignas(64) float values_[kMaxRun];
  alignas(64) float widened_slots_[kMaxSlots][kMaxRun];
};

// Calls body(offset, count) for the runs of the rule's chunks, from `begin` on, that can be treated as one.
template <class Body>
void for_runs(const RuleOperands& k, int64_t begin, const Body& body) {
  if (k.state->skip != 0) return;
  const auto continues = [&](int64_t offset) {
    const int64_t chunk = offset / kChunkSize;
    if (offset == k.trainable_begin || offset == k.half_begin) return false;
    if (k.chunk_settings[chunk] != k.chunk_settings[chunk - 1]) return false;
    return k.tensors == nullptr || k.chunk_tensors[chunk] == k.chunk_tensors[chunk - 1];
  };
  for_tiles(k.count - begin, [&](int64_t tile, int length) {
    const int64_t end = begin + tile + length;
    for (int64_t offset = begin + tile; offset < end;) {
      int count = kChunkSize;
      while (count < kMaxRun && offset + count < end && continues(offset + count)) count += kChunkSize;
      if (k.chunk_settings[offset / kChunkSize].rate != 0) body(offset, count);
      offset += count;
    }
  });
}

float sum_of(const float* values, int count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; ++i) sum += values[i];
  return sum;
}

// Of column `which` of a table `width` wide.
float column_sum(const float* table, int64_t begin, int64_t end, int width, int which) {
  double sum = 0;
  for (int64_t row = begin; row < end; ++row) sum += table[row * width + which];
  return static_cast<float>(sum);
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
  const int width = k.rule.code->sums;
  for_runs(k, k.trainable_begin, [&](int64_t offset, int count) {
    Operands operands(k, offset, count);
    alignas(64) float terms[kMaxSums][kMaxRun];
    float* const rows[kMaxSums] = {terms[0], terms[1], terms[2], terms[3]};
    k.rule.code->cpu.measure(k.rule, operands.with_gradients(), rows);
    for (int first = 0; first < count; first += kChunkSize) {
      float* sums = k.chunk_sums + (offset + first) / kChunkSize * width;
      const int length = std::min(kChunkSize, operands.run.count - first);
      for (int sum = 0; sum < width; ++sum) sums[sum] = sum_of(terms[sum] + first, length);
    }
  });
}

void run(const TotalSums& k) {
  if (k.state->skip != 0) return;
  parallel_for(k.tensor_count, [&](int64_t index) {
    const RuleTensor& tensor = k.tensors[index];
    for (int sum = 0; sum < k.width; ++sum)
      k.sums[index * k.width + sum] =
          column_sum(k.chunk_sums, tensor.first_chunk(), tensor.end_chunk(), k.width, sum);
  });
}

void run(const AdvanceScalars& k) {
  if (k.state->skip != 0) return;
  const int width = k.rule.code->sums;
  float totals[kMaxSums] = {};
  for (int sum = 0; sum < width; ++sum) totals[sum] = column_sum(k.sums, 0, k.tensor_count, width, sum);
  k.rule.code->cpu.advance(k.rule, {TensorSettings{1, 0}.scalars(*k.lr, *k.state), {}, totals, k.scalars},
                           k.scalars);
}

void run(const PrepareMatrices& k) {
  for_runs(k, k.trainable_begin, [&](int64_t offset, int count) {
    Operands operands(k, offset, count);
    alignas(64) float directions[kMaxRun];
    k.rule.code->cpu.prepare(k.rule, operands.with_gradients(), directions);
    operands.store_slots();
    operands.store_directions(directions);
  });
}

void run(const KeepState& k) {
  if (k.update->skip != 0) return;
  for_tiles(k.count, [&](int64_t tile, int length) { std::copy_n(k.value + tile, length, k.state + tile); });
}

void run(const Update& k) {
  for_runs(k, 0, [&](int64_t offset, int count) {
    const float rate = k.chunk_settings[offset / kChunkSize].rate;
    float* weights = k.weights + offset;
    if (offset >= k.trainable_begin) {
      Operands operands(k, offset, count);
      k.rule.code->cpu.apply(k.rule,
                             k.matrices != nullptr ? operands.with_transformed() : operands.with_gradients());
      operands.store_slots();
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
