// The loops of a depthwise convolution take 16 channels at a time, as short rows of pixels in the L1 cache.
// There a pixel's neighbours are at distances that the compiler knows.
#pragma once

#include <cstring>

#include "cpu/element.h"
#include "kernels/depthwise.h"

namespace kiln::cpu {

inline constexpr int kSlice = kernels::DepthwiseShape::kSlice;

/// A value for each channel of a slice.
struct alignas(64) Pixel {
  float lanes[kSlice];

  float& operator[](int lane) { return lanes[lane]; }
  float operator[](int lane) const { return lanes[lane]; }
};

/// Calls body(pixel, lane), as vectors along the lanes.
template <class Body>
void for_lanes(int pixels, const Body& body) {
  for (int pixel = 0; pixel < pixels; ++pixel) {
#pragma omp simd
    for (int lane = 0; lane < kSlice; ++lane) body(pixel, lane);
  }
}

/// Some adjacent pixels of one row of a tensor.
struct Run {
  int64_t first;  ///< Counted from the tensor's first pixel.
  int count;
};

/// A run's pixels, `step` floats apart.
template <class T>
struct View {
  T* data;
  int64_t step = kSlice;

  T* operator[](int pixel) const { return data + pixel * step; }
};

/// f(x * scale + shift) for one slice, in one pass. It is compiled apart, once for each activation.
struct Scaling {
  Activation activation;
  Pixel scale, shift;

  /// `derivatives` may be null, and y may be x.
  void operator()(View<const float> x, int count, Pixel* y, Pixel* derivatives = nullptr) const;
};

class Slice {
 public:
  /// The longest run.
  static constexpr int kMaxPixels = 120;

  Slice(const kernels::DepthwiseShape& shape, int index)
      : dtype_(shape.dtype),
        channels_(shape.channels),
        first_(index * kSlice),
        count_(std::min(kSlice, channels_ - first_)) {}

  /// Its channels: all 16, or in the last slice perhaps 8. The other lanes are read as zeros.
  int count() const { return count_; }

  Pixel vector(const float* values, float absent = 0) const {
    Pixel pixel{};
    for (int lane = 0; lane < count_; ++lane)
      pixel[lane] = values != nullptr ? values[first_ + lane] : absent;
    return pixel;
  }

  /// To [channels][stride], if that is given.
  void store(const Pixel& pixel, float* values, int64_t offset, int stride = 1) const {
    for (int lane = 0; lane < count_ && values != nullptr; ++lane)
      values[offset + (first_ + lane) * stride] = pixel[lane];
  }

  void read_filter(const void* filter, int taps, Pixel* to) const {
    for (int tap = 0; tap < taps; ++tap) {
      to[tap] = {};
      for (int lane = 0; lane < count_; ++lane)
        to[tap][lane] = read_element(dtype_, filter, (first_ + lane) * taps + tap);
    }
  }

  /// A whole slice of fp32 is seen where it lies. Any other is read into the `buffer`.
  View<const float> view(const void* tensor, Run run, Pixel* buffer) const {
    if (is_direct()) return {at<const float>(tensor, run), channels_};
    read(tensor, run, buffer);
    return {floats(buffer)};
  }

  /// Has fill(View) produce a run, which is dropped if there is no tensor.
  template <class Fill>
  void produce(void* tensor, Run run, Pixel* buffer, const Fill& fill) const {
    const bool direct = is_direct() && tensor != nullptr;
    fill(direct ? View<float>{at<float>(tensor, run), channels_} : View<float>{floats(buffer)});
    if (!direct && tensor != nullptr) write(buffer, tensor, run);
  }

  void read(const void* tensor, Run run, Pixel* to) const {
    if (dtype_ == DType::fp32) return gather(at<const float>(tensor, run), run.count, floats(to));
    alignas(64) uint16_t halves[kMaxPixels * kSlice];
    gather(at<const uint16_t>(tensor, run), run.count, halves);
    widen(dtype_, halves, floats(to), run.count * kSlice);
  }

  /// Leaves the values as they were rounded.
  void write(Pixel* values, void* tensor, Run run) const {
    if (dtype_ == DType::fp32) return scatter(floats(values), run.count, at<float>(tensor, run));
    alignas(64) uint16_t halves[kMaxPixels * kSlice];
    narrow(dtype_, floats(values), halves, run.count * kSlice);
    scatter(halves, run.count, at<uint16_t>(tensor, run));
    widen(dtype_, halves, floats(values), run.count * kSlice);
  }

  /// A slice's lines are too far apart for the processor to foresee.
  void prefetch(const void* tensor, Run run) const {
    if (tensor == nullptr || run.count <= 0) return;
    const auto size = static_cast<int64_t>(size_of(dtype_));
    const char* next =
        static_cast<const char*>(tensor) + (run.first * channels_ + first_ + count_) * size - 1;
    for (int i = 0; i < run.count; ++i, next += channels_ * size) {
      __builtin_prefetch(next, 0, 2);
      asm volatile("");  // Or GCC drops the loop, as one that does nothing.
    }
  }

  static float* floats(Pixel* pixels) { return reinterpret_cast<float*>(pixels); }

 private:
  bool is_direct() const { return dtype_ == DType::fp32 && count_ == kSlice; }

  template <class T, class Void>
  T* at(Void* tensor, Run run) const {
    return static_cast<T*>(tensor) + run.first * channels_ + first_;
  }

  template <class T>
  void gather(const T* from, int pixels, T* to) const {
    constexpr int kHalf = kSlice / 2;
    static constexpr T kZeros[kHalf] = {};
    const bool is_whole = count_ == kSlice;
    for (const int64_t step = channels_; pixels-- > 0; from += step, to += kSlice) {
      std::memcpy(to, from, sizeof kZeros);
      std::memcpy(to + kHalf, is_whole ? from + kHalf : kZeros, sizeof kZeros);
    }
  }

  template <class T>
  void scatter(const T* from, int pixels, T* to) const {
    constexpr int kHalf = kSlice / 2;
    const bool is_whole = count_ == kSlice;
    for (const int64_t step = channels_; pixels-- > 0; from += kSlice, to += step) {
      std::memcpy(to, from, kHalf * sizeof(T));
      if (is_whole) std::memcpy(to + kHalf, from + kHalf, kHalf * sizeof(T));
    }
  }

  DType dtype_;
  int channels_;
  int first_;
  int count_;
};

}  // namespace kiln::cpu
