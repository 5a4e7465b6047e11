// The second stage of the sums in channelwise.h. A back end adds up each channel's two `partials` in fp64
// (they are 0 if left out) and hands them to `finish`, which is the same code on both.
#pragma once

#include "kernels/channelwise.h"

namespace kiln::kernels {

struct ChannelSums {
  double first = 0;
  double second = 0;
};

/// The sums of x and x * x as [2][channels], for ranks to add together. fp64 has room for a large mean.
struct RawMoments {
  static constexpr const char* kName = "raw_moments";
  ChannelMatrix matrix;
  const float* partials;
  const float* pivot;
  double* moments;

  KILN_HOST_DEVICE void finish(int c, ChannelSums sums) const {
    const double origin = pivot != nullptr ? pivot[c] : 0;
    const auto rows = static_cast<double>(matrix.rows);
    moments[c] = sums.first + rows * origin;
    moments[matrix.channels + c] = sums.second + origin * (2 * sums.first + rows * origin);
  }
};

/// Folds a mean and a variance, gamma and beta into the scale and shift of a ChannelAffine. The statistics
/// come from `partials` about an optional `pivot`, from all ranks' `moments`, or from the running ones.
struct BatchNormCoefficients {
  static constexpr const char* kName = "batch_norm_coefficients";
  ChannelMatrix matrix;
  double count;  ///< Values a channel, over all the ranks that share statistics.
  float epsilon;
  const float* partials;
  const float* pivot;
  const double* moments;
  const float* running_mean;
  const float* running_var;
  const float* gamma;
  const float* beta;
  float* mean;
  float* inverse_deviation;
  float* scale;
  float* shift;
  float* unbiased_var;
  // Copies in the matrix's type, for the prologue of a FusedConvolution. Like that, they are CUDA's alone.
  void* narrow_scale;
  void* narrow_shift;

  KILN_HOST_DEVICE void finish(int c, ChannelSums sums) const {
    double centre = 0;
    double variance = 0;
    if (running_mean != nullptr) {
      centre = running_mean[c];
      variance = running_var[c];
    } else {
      if (moments != nullptr) sums = {moments[c], moments[matrix.channels + c]};
      const double offset = sums.first / count;
      centre = offset + (pivot != nullptr ? pivot[c] : 0);
      variance = sums.second / count - offset * offset;
      if (variance < 0) variance = 0;  // Not fmax, which would hide a NaN.
      unbiased_var[c] = static_cast<float>(variance * count / (count - 1));
    }
    const double inverse = 1 / sqrt(variance + epsilon);
    mean[c] = static_cast<float>(centre);
    inverse_deviation[c] = static_cast<float>(inverse);
    scale[c] = static_cast<float>(gamma[c] * inverse);
    shift[c] = static_cast<float>(beta[c] - centre * gamma[c] * inverse);
  }
};

/// The gradients of gamma and beta, and the corrections of a BatchNormGradient. A bias has `d_beta` only.
struct AffineGradients {
  static constexpr const char* kName = "affine_gradients";
  ChannelMatrix matrix;
  double inverse_count;       ///< 0 when the statistics did not depend on the batch.
  bool standardized = false;  ///< Whether the second sum is over g * (x - mean) * inverse_deviation already.
  const float* partials;
  const float* inverse_deviation;
  float* d_gamma;
  float* d_beta;
  float* corrections;

  KILN_HOST_DEVICE void finish(int c, ChannelSums sums) const {
    d_beta[c] = static_cast<float>(sums.first);
    if (inverse_deviation == nullptr) return;
    const double inverse = inverse_deviation[c];
    const double weighted = standardized ? sums.second : sums.second * inverse;
    d_gamma[c] = static_cast<float>(weighted);
    corrections[c] = static_cast<float>(sums.first * inverse_count);
    corrections[matrix.channels + c] = static_cast<float>(weighted * inverse * inverse_count);
  }
};

void run(const RawMoments& kernel);
void run(const BatchNormCoefficients& kernel);
void run(const AffineGradients& kernel);

void enqueue(const RawMoments& kernel, CudaStream stream);
void enqueue(const BatchNormCoefficients& kernel, CudaStream stream);
void enqueue(const AffineGradients& kernel, CudaStream stream);

}  // namespace kiln::kernels
