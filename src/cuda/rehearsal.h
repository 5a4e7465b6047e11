#pragma once

#include <random>

#include "kernels/channelwise.h"
#include "kernels/fused_convolution.h"
#include "runtime/device.h"

namespace kiln::cuda {

/// A convolution at its real size, on random operands of its own. For a fused one it also runs the launches
/// that an engine would replace, and judges engines by their results.
class Rehearsal {
 public:
  /// Throws if the device has no room for it.
  Rehearsal(Device& device, const kernels::ConvProblem& problem);

  const kernels::FusedConvolution& call() const { return call_; }
  /// Enqueues the launches that a fused engine would replace.
  void run_unfused() const;
  /// Whether `launch`, a way to run `call()`, writes what they do, up to rounding.
  bool is_reproduced_by(const Launch& launch);

 private:
  using Matrix = kernels::ChannelMatrix;

  template <class T = void>
  T* allocate(const Matrix& matrix);
  /// Uniform between `low` and `high`.
  template <class T = void>
  T* random(const Matrix& matrix, float low = -1, float high = 1);
  float* widened(const void* vector, int channels);
  template <class Kernel>
  void run_and_keep(const Kernel& kernel);

  void expect_forward_sums();
  void expect_gradient_sums();
  void expect_totals(const float* inverse_deviation);
  std::vector<float> partial_squares(const Matrix& matrix, const void* values);
  bool matches(const Matrix& matrix, void* actual, const void* expected);

  Device& device_;
  kernels::FusedConvolution call_;
  Matrix result_{};
  std::vector<Buffer> buffers_;
  std::vector<Launch> unfused_;
  std::minstd_rand generator_;
  void* expected_ = nullptr;
  float* expected_sums_ = nullptr;
  void* unfused_result_ = nullptr;
  float* partials_ = nullptr;
};

}  // namespace kiln::cuda
