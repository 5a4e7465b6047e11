// Small kernels, most with a switch that plants a classic mistake.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

namespace kiln::standin::samples {

inline constexpr int kThreads = 256;

enum class Omit : uint8_t { nothing, barrier_before_read, barrier_before_reuse };
enum class Stray : uint8_t { exits, other_barrier, other_mask, barrier_for_shuffle, outside_own_mask };

/// out[i] = in[i] + amount, for a thread each, with no bounds check.
__global__ void add(const float* in, float amount, float* out);
/// Counts a visit to the cell for each thread's six coordinates.
__global__ void visit(unsigned* cells);
/// Writes each thread's global index, in the order in which the threads run.
__global__ void sign_in(unsigned* cursor, unsigned* order);
/// Sums two rows of kThreads values through the same shared memory.
__global__ void sum_two_rows(const float* in, float* sums, Omit omit);
/// Sums all the blocks' values. The last block to finish adds up the others' partial sums.
__global__ void sum_grid(const float* in, float* partials, unsigned* ticket, float* total);
/// Reverses a warp's values through shared memory.
__global__ void reverse_warp(float* values, bool sync);
/// Every block reads a shared variable before it writes it.
__global__ void read_shared_first(float* seen);
/// Writes, for each lane, the lane that four shuffles of the given width read from.
__global__ void shuffle_sources(int* sources, int width);
/// The two halves of a warp shuffle on their own, in different branches.
__global__ void shuffle_halves(double* values);
__global__ void any_negative(const float* in, int* answers);
/// Thread 3 does not do as the others do.
__global__ void stray_from_barrier(Stray stray);
__global__ void stray_from_shuffle(Stray stray);
/// Copies four floats a thread, in one access.
__global__ void copy_packs(const float* in, float* out);
__global__ void round_trip(const float* in, float* through_half, float* through_bfloat);

}  // namespace kiln::standin::samples
