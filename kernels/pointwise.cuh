// The interpreter of pointwise.h. It is a template, so that a user's file can compile it with a functor in
// it.
#pragma once

#include "kernels/last_block.cuh"
#include "kernels/pointwise.h"
#include "kernels/vector.cuh"

namespace kiln::kernels::interpreter {

inline constexpr int kLanes = Pointwise::kLanes;
using Lanes = Pack<float, kLanes>;
using HalfCell = Pack<float, kLanes / 2>;

/// What the host works out for the launch.
struct Tiling {
  uint32_t kept_items, reduced_items, kept_elements;
  uint32_t columns, depth, groups;
};

/// A thread's own vectors in shared memory. Halves lie apart, so that a warp's accesses meet no bank twice.
struct Slots {
  HalfCell* cells;

  __device__ Lanes read(int slot, unsigned thread) const {
    const HalfCell low = cells[2 * slot * blockDim.x + thread];
    const HalfCell high = cells[(2 * slot + 1) * blockDim.x + thread];
    return {{low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]}};
  }

  __device__ void write(int slot, const Lanes& v) const {
    cells[2 * slot * blockDim.x + threadIdx.x] = {{v[0], v[1], v[2], v[3]}};
    cells[(2 * slot + 1) * blockDim.x + threadIdx.x] = {{v[4], v[5], v[6], v[7]}};
  }
};

/// Up to 8 adjacent places of the last axis.
struct Place {
  uint32_t at[Pointwise::kAxes];
  int lanes;

  __device__ Place(const Pointwise& k, uint32_t kept, uint32_t reduced) {
#pragma unroll
    for (int axis = Pointwise::kLast; axis >= 0; --axis) {
      const uint32_t steps = k.steps(axis, kLanes);
      at[axis] = 0;
      if (steps == 1) continue;
      const uint32_t item = k.reduces(axis) ? reduced : kept;
      at[axis] = item % steps;
      reduced = k.reduces(axis) ? item / steps : reduced;
      kept = k.reduces(axis) ? kept : item / steps;
    }
    at[Pointwise::kLast] *= kLanes;
    const uint32_t left = k.extents[Pointwise::kLast] - at[Pointwise::kLast];
    lanes = left < kLanes ? static_cast<int>(left) : kLanes;
  }

  __device__ uint32_t offset_in(const Pointwise::Operand& operand) const {
    uint32_t offset = 0;
#pragma unroll
    for (int axis = 0; axis < Pointwise::kAxes; ++axis) offset += at[axis] * operand.strides[axis];
    return offset;
  }
};

template <class Visit>
__device__ auto with_storage(DType dtype, Visit visit) {
  if (dtype == DType::bf16) return visit(__nv_bfloat16{});
  if (dtype == DType::fp16) return visit(__half{});
  return visit(float{});
}

__device__ inline Lanes read_input(const Pointwise::Operand& input, const Place& place) {
  const uint32_t offset = place.offset_in(input);
  const uint32_t stride = input.strides[Pointwise::kLast];
  return with_storage(input.dtype, [&]<class T>(T) {
    if (stride == 1 && place.lanes == kLanes && offset % kLanes == 0) {
      const auto pack = load<T, kLanes>(input.data, offset);
      return lanes<kLanes>([&](int i) { return pack[i]; });
    }
    return lanes<kLanes>(
        [&](int i) { return i < place.lanes ? load<T, 1>(input.data, offset + i * stride)[0] : 0; });
  });
}

__device__ inline void write_lanes(void* data, DType dtype, uint32_t offset, int lanes, const Lanes& values) {
  with_storage(dtype, [&]<class T>(T) {
    if (lanes == kLanes && offset % kLanes == 0)
      return store_each<T, kLanes>(data, offset, [&](int i) { return values[i]; });
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (i < lanes) static_cast<T*>(data)[offset + i] = static_cast<T>(values[i]);
    }
  });
}

template <class Own>
__device__ void run_program(const Pointwise& k, const Own& own, const Place& place, Slots slots) {
  Lanes value = {};
  for (int line = 0; line < k.length; ++line) {
    const Statement statement = k.program[line];
    const auto operand = [&](int source) {
      if (source == Statement::kNumber) return lanes<kLanes>([&](int) { return statement.number; });
      return source == line - 1 ? value : slots.read(k.program[source].slot, threadIdx.x);
    };
    const Lanes a = operand(statement.a);
    const Lanes b = operand(statement.b);
    const auto each = [&](auto f) { value = lanes<kLanes>([&](int i) { return f(a[i], b[i]); }); };
    if (statement.code == Code::load) {
      value = read_input(k.inputs[statement.which], place);
    } else if (statement.code == Code::round) {
      with_storage(static_cast<DType>(statement.which), [&]<class T>(T) {
        each([](float x, float) { return static_cast<float>(static_cast<T>(x)); });
      });
    } else if (statement.code == Code::own) {
      each([&](float x, float) { return own(x); });
    } else if (statement.code == Code::own_gradient) {
      each([&](float x, float dy) { return gated(own.derivative(x), dy); });
    } else {
      interpret(statement, each);
    }

    if (statement.slot != Statement::kNone) slots.write(statement.slot, value);
    if (statement.output == Statement::kNone) continue;
    const Pointwise::Operand& output = k.outputs[statement.output];
    if (output.reduced) {
      const Lanes total = slots.read(output.slot, threadIdx.x);
      slots.write(output.slot, lanes<kLanes>([&](int i) {
                    return i < place.lanes ? k.combine(total[i], value[i]) : total[i];
                  }));
    } else {
      write_lanes(output.data, output.dtype, place.offset_in(output), place.lanes, value);
    }
  }
}

/// Combines the totals of a column's threads as a tree. The thread at depth 0 gets the result.
__device__ inline Lanes column_total(const Pointwise& k, const Tiling& tiling, Slots slots, int slot,
                                     uint32_t level) {
  const uint32_t next_level = k.reduces(Pointwise::kLast) ? 1 : tiling.columns;
  Lanes total = slots.read(slot, threadIdx.x);
  for (uint32_t half = tiling.depth / 2; half > 0; half /= 2) {
    __syncthreads();  // The upper half has written the totals that the lower half now reads.
    if (level >= half) continue;
    const Lanes other = slots.read(slot, threadIdx.x + half * next_level);
    total = lanes<kLanes>([&](int i) { return k.combine(total[i], other[i]); });
    slots.write(slot, total);
  }
  if (!k.reduces(Pointwise::kLast)) return total;
#pragma unroll
  for (int i = 1; i < kLanes; ++i) total.set(0, k.combine(total[0], total[i]));
  return total;
}

__device__ inline void finish_partials(const Pointwise& k, const Tiling& tiling) {
  for (int index = 0; index < k.output_count; ++index) {
    const Pointwise::Operand& output = k.outputs[index];
    const float* partials = k.partials + size_t{tiling.kept_elements} * tiling.groups * index;
    for (uint32_t element = threadIdx.x; output.reduced && element < tiling.kept_elements;
         element += blockDim.x) {
      float total = k.empty_total();
      for (uint32_t group = 0; group < tiling.groups; ++group)
        total = k.combine(total, __ldcg(partials + size_t{group} * tiling.kept_elements + element));
      write_lanes(output.data, output.dtype, element, 1, {{total}});
    }
  }
}

// pointwise: interprets a chain.
//
// Computes  Each output from the inputs, statement by statement, in fp32. A reduced output is the sum or the
//           maximum of those values over the reduced axes.
// Bytes     Each operand once. For x * sigmoid(gate) in 16 bits, 2 read + 2 written an element; for its
//           gradient, 4 read + 2 written. No intermediate value leaves the SM.
// Launch    A thread takes 8 adjacent places of the last axis, in 16-byte accesses, so a statement is
//           decoded once for 8 values. The last value stays in registers, and older ones wait in shared
//           memory. A block is `columns()` places to keep by `depth()` to reduce. Where that gives few
//           blocks, `groups()` of them share each sum, and the last to end adds up their `partials`.
// Barriers  None without a reduction, since a thread's slots are its own. With one, one for each level of
//           the tree in column_total, and those of is_last_block.
template <class Own>
__global__ void __launch_bounds__(kBlockSize)
    pointwise_kernel(const Pointwise k, const Tiling tiling, const Own own) {
  __shared__ HalfCell cells[2 * Pointwise::kCells];
  const Slots slots{cells};
  const bool along_depth = k.reduces(Pointwise::kLast);
  const uint32_t level = along_depth ? threadIdx.x % tiling.depth : threadIdx.x / tiling.columns;
  const uint32_t column = along_depth ? threadIdx.x / tiling.depth : threadIdx.x % tiling.columns;
  const uint32_t group = blockIdx.x % tiling.groups;
  const uint32_t kept = blockIdx.x / tiling.groups * tiling.columns + column;
  const bool inside = kept < tiling.kept_items;

  for (int index = 0; index < k.output_count; ++index) {
    if (k.outputs[index].reduced)
      slots.write(k.outputs[index].slot, lanes<kLanes>([&](int) { return k.empty_total(); }));
  }
  for (uint32_t item = group * tiling.depth + level; inside && item < tiling.reduced_items;
       item += tiling.groups * tiling.depth) {
    run_program(k, own, Place(k, kept, item), slots);
  }
  for (int index = 0; index < k.output_count; ++index) {
    const Pointwise::Operand& output = k.outputs[index];
    if (!output.reduced) continue;
    const Lanes total = column_total(k, tiling, slots, output.slot, level);
    if (!inside || level > 0) continue;
    const Place place(k, kept, 0);
    const uint32_t first = tiling.groups > 1 ? (index * tiling.groups + group) * tiling.kept_elements : 0;
    write_lanes(tiling.groups > 1 ? k.partials : output.data, tiling.groups > 1 ? DType::fp32 : output.dtype,
                first + place.offset_in(output), along_depth ? 1 : place.lanes, total);
  }
  if (tiling.groups > 1 && is_last_block(k.ticket)) finish_partials(k, tiling);
}

template <class Own>
void enqueue_with(const Pointwise& k, CudaStream stream) {
  const auto narrow = [](int64_t count) { return static_cast<uint32_t>(count); };
  const Tiling tiling{narrow(k.items(false)), narrow(k.items(true)), narrow(k.kept_elements()),
                      narrow(k.columns()),    narrow(k.depth()),     narrow(k.groups())};
  launch(pointwise_kernel<Own>, {dim3(narrow(k.tiles() * k.groups())), dim3(k.threads())}, stream, k, tiling,
         k.own.as<Own>());
}

}  // namespace kiln::kernels::interpreter
