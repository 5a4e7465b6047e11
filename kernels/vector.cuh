// Vector loads and stores: storage in any precision, arithmetic in fp32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <type_traits>

#include "kernels/common.h"
#include "kernels/launch.cuh"

namespace kiln::kernels {

/// `Width` adjacent elements, aligned so that they move in accesses of up to 16 bytes.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Pack {
  T items[Width];

  __device__ float operator[](int i) const { return static_cast<float>(items[i]); }
  __device__ void set(int i, float value) { items[i] = static_cast<T>(value); }
};

/// value_of(0) .. value_of(Width - 1), in registers.
template <int Width, class ValueOf>
__device__ Pack<float, Width> lanes(ValueOf value_of) {
  Pack<float, Width> pack;
#pragma unroll
  for (int i = 0; i < Width; ++i) pack.set(i, value_of(i));
  return pack;
}

/// `offset` counts elements, and is a multiple of the width.
template <class T, int Width>
__device__ Pack<T, Width> load(const void* base, int64_t offset) {
  return *reinterpret_cast<const Pack<T, Width>*>(static_cast<const T*>(base) + offset);
}

/// Loads an operand that may have been left out.
template <class T, int Width>
__device__ Pack<T, Width> load_or(const void* base, int64_t offset, float absent) {
  if (base != nullptr) return load<T, Width>(base, offset);
  Pack<T, Width> pack;
#pragma unroll
  for (int i = 0; i < Width; ++i) pack.set(i, absent);
  return pack;
}

/// Zeros unless `wanted`. Choosing between whole words makes it a predicated load, which nothing waits for.
template <class T, int Width>
__device__ Pack<T, Width> load_if(bool wanted, const void* base, int64_t offset) {
  using Word = std::conditional_t<sizeof(T) * Width % 4 == 0, unsigned, T>;
  constexpr int kWords = sizeof(T) * Width / sizeof(Word);
  Pack<Word, kWords> words = {};
  if (wanted) words = load<Word, kWords>(static_cast<const T*>(base) + offset, 0);
  Pack<T, Width> pack;
  memcpy(static_cast<void*>(&pack), &words, sizeof pack);
  return pack;
}

template <class T, int Width>
__device__ void store(void* base, int64_t offset, const Pack<T, Width>& pack) {
  *reinterpret_cast<Pack<T, Width>*>(static_cast<T*>(base) + offset) = pack;
}

/// Stores value_of(0) .. value_of(Width - 1).
template <class T, int Width, class ValueOf>
__device__ void store_each(void* base, int64_t offset, ValueOf value_of) {
  Pack<T, Width> pack;
#pragma unroll
  for (int i = 0; i < Width; ++i) pack.set(i, value_of(i));
  store(base, offset, pack);
}

// Single elements of a type that is known only at run time, for kernels too small to compile three times.

__device__ inline float load_as(DType dtype, const void* base, int64_t offset) {
  if (dtype == DType::bf16) return load<__nv_bfloat16, 1>(base, offset)[0];
  return dtype == DType::fp16 ? load<__half, 1>(base, offset)[0] : load<float, 1>(base, offset)[0];
}

/// Returns the value as it was rounded.
__device__ inline float store_as(DType dtype, void* base, int64_t offset, float value) {
  const auto put = [&](auto rounded) {
    static_cast<decltype(rounded)*>(base)[offset] = rounded;
    return static_cast<float>(rounded);
  };
  if (dtype == DType::bf16) return put(static_cast<__nv_bfloat16>(value));
  return dtype == DType::fp16 ? put(static_cast<__half>(value)) : put(value);
}

/// Calls visit(a T), for a kernel that is compiled once, and has a short stretch for each storage type.
template <class Visit>
__device__ void with_storage(DType dtype, Visit visit) {
  if (dtype == DType::bf16) return visit(__nv_bfloat16{});
  dtype == DType::fp16 ? visit(__half{}) : visit(0.0F);
}

/// Tells an instance of a kernel whether it has an optional operand. That then costs no test in the loop, and
/// if it is absent, no registers.
template <bool kGiven, class T>
__device__ void settle(T*& operand) {
  if constexpr (!kGiven) operand = nullptr;
  if (kGiven && operand == nullptr) __builtin_unreachable();
}

/// Calls visit<T>() with the storage type of `dtype`.
template <class Visit>
void with_type(DType dtype, Visit visit) {
  if (dtype == DType::bf16) return visit.template operator()<__nv_bfloat16>();
  if (dtype == DType::fp16) return visit.template operator()<__half>();
  visit.template operator()<float>();
}

/// Calls visit<T, Width>() with the widest access that `channels` allows.
template <class Visit>
void with_vector(DType dtype, int channels, Visit visit) {
  const int width = vector_width(dtype, channels);
  with_type(dtype, [&]<class T>() {
    if constexpr (sizeof(T) == 2) {
      if (width == 8) return visit.template operator()<T, 8>();
    }
    if (width == 4) return visit.template operator()<T, 4>();
    if (width == 2) return visit.template operator()<T, 2>();
    visit.template operator()<T, 1>();
  });
}

inline constexpr int kBlockSize = 256;

/// One thread an item. Grid x reaches 2^31 - 1 blocks, which is more than any card has memory for.
inline LaunchShape thread_per_item(int64_t items) {
  return {dim3(static_cast<unsigned>(ceil_div(items, kBlockSize))), dim3(kBlockSize)};
}

inline LaunchShape block_per_item(int64_t items) { return thread_per_item(items * kBlockSize); }

__device__ inline int64_t item_index() { return static_cast<int64_t>(blockIdx.x) * kBlockSize + threadIdx.x; }

}  // namespace kiln::kernels
