// The part of CUDA C++ that nvcc has built in, for a host compiler. kiln_emulated_sources includes this
// ahead of each kernel file. Types and conversions come from NVIDIA's own headers.
#pragma once

// For headers that hold their kernels only where these can be compiled.
#define KILN_EMULATOR

// NVIDIA's headers keep a definition that they find. SharedMemory explains this one.
#define __shared__ thread_local
#define __launch_bounds__(...)

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>  // Unlike <cmath>, puts the overloads in the global namespace, where CUDA has them.

#include <bit>
#include <cstring>
#include <type_traits>

#include "emulator/launch.h"
#include "emulator/mma.h"
#include "emulator/thread.h"

static constexpr const uint3& threadIdx = kiln::emulator::here.thread;
static constexpr const uint3& blockIdx = kiln::emulator::here.block;
static constexpr const dim3& blockDim = kiln::emulator::here.block_size;
static constexpr const dim3& gridDim = kiln::emulator::here.grid_size;
inline constexpr int warpSize = kiln::emulator::kWarpSize;

// Barriers.

#define KILN_CALL_SITE kiln::emulator::Site site = kiln::emulator::Site::caller()

inline void __syncthreads(KILN_CALL_SITE) { kiln::emulator::sync_block(false, site); }
inline int __syncthreads_count(int vote, KILN_CALL_SITE) {
  return kiln::emulator::sync_block(vote != 0, site);
}
inline int __syncthreads_or(int vote, KILN_CALL_SITE) { return __syncthreads_count(vote, site) != 0; }
inline int __syncthreads_and(int vote, KILN_CALL_SITE) { return __syncthreads_count(!vote, site) == 0; }
inline void __syncwarp(unsigned mask = ~0U, KILN_CALL_SITE) { kiln::emulator::sync_warp(mask, site); }

// Shuffles. `width` splits the warp into segments, and a lane whose source is out of reach keeps its value.

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize, KILN_CALL_SITE) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
  const int segment = kiln::emulator::here.lane & -width;
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = kiln::emulator::shuffle(mask, bits, segment + (source & (width - 1)), site);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize, KILN_CALL_SITE) {
  const int lane = kiln::emulator::here.lane & (width - 1);
  const int source = lane + static_cast<int>(delta);
  return __shfl_sync(mask, value, source < width ? source : lane, width, site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize, KILN_CALL_SITE) {
  const int lane = kiln::emulator::here.lane & (width - 1);
  const int source = lane - static_cast<int>(delta);
  return __shfl_sync(mask, value, source >= 0 ? source : lane, width, site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize, KILN_CALL_SITE) {
  // Earlier segments are within reach of this one shuffle, and later ones are not.
  const int lane = kiln::emulator::here.lane;
  const int source = lane ^ flip;
  return __shfl_sync(mask, value, source <= (lane | (width - 1)) ? source : lane, warpSize, site);
}

#undef KILN_CALL_SITE

// Memory. Threads take turns on one core, so every access is atomic and is seen at once.

inline void __threadfence() {}
inline void __threadfence_block() {}

template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class T>
T __ldcg(const T* address) {
  return *address;
}

template <class T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  const T old = *address;
  *address = value;
  return old;
}

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address + value);
}

template <class T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address | value);
}

inline unsigned atomicInc(unsigned* address, unsigned limit) {
  return atomicExch(address, *address >= limit ? 0 : *address + 1);
}

// Arithmetic. As in CUDA, min and max take mixed types and prefer a number to a NaN.

template <class A, class B, class T = std::common_type_t<A, B>>
T min(A a, B b) {
  if constexpr (std::is_floating_point_v<T>) return fmin(a, b);
  return static_cast<T>(b) < static_cast<T>(a) ? b : a;
}

template <class A, class B, class T = std::common_type_t<A, B>>
T max(A a, B b) {
  if constexpr (std::is_floating_point_v<T>) return fmax(a, b);
  return static_cast<T>(a) < static_cast<T>(b) ? b : a;
}

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>(uint64_t{a} * b >> 32); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }

// glibc declares these names and does not export them.
#define __expf expf
#define __logf logf
