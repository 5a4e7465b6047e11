// The float64 oracle: each op of kiln/ops.h under the same name, written as plainly as it can be.
// It shares the option structs with kiln, and no code.
#pragma once

#include "kiln/batch.h"
#include "kiln/ops.h"
#include "reference/real.h"

namespace kiln::reference {

inline constexpr uint64_t kNoiseSeed = 0x0123456789ABCDEF;
inline constexpr uint32_t kNoiseBatch = 1000003;
inline constexpr uint32_t kNoiseRank = 5;

struct Array {
  explicit Array(Shape extents) : shape(std::move(extents)), values(elements(shape)) {}

  Real& at(int64_t n, int64_t y, int64_t x, int64_t c) { return values[index(n, y, x, c)]; }
  Real at(int64_t n, int64_t y, int64_t x, int64_t c) const { return values[index(n, y, x, c)]; }
  int64_t index(int64_t n, int64_t y, int64_t x, int64_t c) const {
    return ((n * shape[1] + y) * shape[2] + x) * shape[3] + c;
  }

  Shape shape;
  std::vector<Real> values;
};

Array leaky_relu(Array x, float slope);
inline Array relu(Array x) { return leaky_relu(std::move(x), 0); }
/// Draws as a step with kNoiseSeed, kNoiseBatch and kNoiseRank does.
Array dropout(Array x, float rate);
Array softmax(Array x, float temperature = 1);
Array reshape(Array x, const Shape& shape);
Array transpose(const Array& x);
Array upsample_nearest(const Array& x, int factor);
Array mix_experts(const Array& x, const Array& shares);
Array pad_channels(const Array& x, int before, int after);
Array add_bias(Array x, const Array& bias);
Array conv2d(const Array& x, const Array& filter, ConvGeometry geometry = {});
Array linear(const Array& x, const Array& weight);
/// The last two axes are the matrices. Those before them are broadcast, as in NumPy.
Array matmul(const Array& a, const Array& b);
Array local_response_norm(const Array& x, const ResponseNormOptions& options = {});
Array max_pool(const Array& x, PoolWindow window);
Array avg_pool(const Array& x, PoolWindow window);
Array global_avg_pool(const Array& x);

/// Applies formula(Real) to every value.
template <class Formula>
Array each(Array x, Formula formula) {
  for (Real& value : x.values) value = formula(value);
  return x;
}

struct BatchNormArrays {
  Array gamma, beta, running_mean, running_var;
};

struct ChannelStatistics {
  std::vector<Real> mean, variance;
};

/// The variance is the biased one.
ChannelStatistics channel_statistics(const Array& x);
Array batch_norm(Array x, const BatchNormArrays& parameters);

struct Scores {
  Real loss;
  int top1 = 0;
  int top5 = 0;
};

Scores class_loss(const Array& logits, const std::vector<ClassTarget>& targets, const ClassLoss& loss);
Array normalize_images(const Array& images, const Normalization& normalization,
                       const std::vector<ImageMix>& mixes);

/// The nearest value, ties to even, that `dtype` can hold.
double round_to(DType dtype, double value);

}  // namespace kiln::reference
