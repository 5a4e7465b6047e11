#include "reference/ops.h"

#include <Random123/philox.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace kiln::reference {
namespace {

using Element = std::function<Real(int64_t n, int64_t y, int64_t x, int64_t c)>;

Array generate(const Shape& shape, const Element& element) {
  Array result(shape);
  for (int64_t n = 0; n < shape[0]; ++n) {
    for (int64_t y = 0; y < shape[1]; ++y) {
      for (int64_t x = 0; x < shape[2]; ++x) {
        for (int64_t c = 0; c < shape[3]; ++c) result.at(n, y, x, c) = element(n, y, x, c);
      }
    }
  }
  return result;
}

bool inside(const Array& image, int64_t y, int64_t x) {
  return y >= 0 && y < image.shape[1] && x >= 0 && x < image.shape[2];
}

Real mean_of(const std::vector<Real>& values) {
  return std::accumulate(values.begin(), values.end(), Real()) / static_cast<double>(values.size());
}

// Slides the window along and counts. One that hangs over the edge counts only in ceil mode, if it is the
// first to reach the end and starts in the image.
int64_t window_count(int64_t extent, PoolWindow window) {
  int64_t count = 0;
  for (int64_t start = -window.padding; start < extent; start += window.stride) {
    const int64_t overhang = start + window.size - (extent + window.padding);
    if (overhang <= 0 || (window.ceil_mode && overhang < window.stride)) ++count;
  }
  return count;
}

Array pool(const Array& image, PoolWindow window,
           const std::function<Real(const std::vector<Real>&)>& reduce) {
  const Shape shape{image.shape[0], window_count(image.shape[1], window),
                    window_count(image.shape[2], window), image.shape[3]};
  return generate(shape, [&](int64_t n, int64_t row, int64_t column, int64_t c) {
    std::vector<Real> seen;
    for (int i = 0; i < window.size * window.size; ++i) {
      const int64_t y = row * window.stride - window.padding + i / window.size;
      const int64_t x = column * window.stride - window.padding + i % window.size;
      if (inside(image, y, x)) seen.push_back(image.at(n, y, x, c));
    }
    return reduce(seen);
  });
}

}  // namespace

Array leaky_relu(Array x, float slope) {
  for (Real& value : x.values) value = value.value > 0 ? value : value * slope;
  return x;
}

Array dropout(Array x, float rate) {
  if (!Tape::current().training()) return x;
  const uint32_t site = Tape::current().next_noise_site();
  const r123::Philox4x32::key_type key{{static_cast<uint32_t>(kNoiseSeed), kNoiseSeed >> 32}};
  for (uint32_t i = 0; i < x.values.size(); ++i) {
    const uint32_t word = r123::Philox4x32()({{i / 8, site, kNoiseBatch, kNoiseRank}}, key)[i % 8 / 2];
    const double uniform = (i % 2 == 0 ? word & 0xFFFF : word >> 16) / 65536.0;
    x.values[i] = uniform < rate ? Real() : x.values[i] / (1.0 - rate);
  }
  return x;
}

Array softmax(Array x, float temperature) {
  for (auto row = x.values.begin(); row != x.values.end(); row += x.shape.back()) {
    const auto end = row + x.shape.back();
    std::transform(row, end, row, [&](Real value) { return exp(value / temperature); });
    const Real sum = std::accumulate(row, end, Real());
    std::transform(row, end, row, [&](Real value) { return value / sum; });
  }
  return x;
}

Array reshape(Array x, const Shape& shape) {
  x.shape = shape;
  return x;
}

Array transpose(const Array& x) {
  Shape shape = x.shape;
  std::swap(shape[shape.size() - 2], shape.back());
  const int64_t rows = shape.back();
  const int64_t columns = x.shape.back();
  const Array matrices = reshape(x, {elements(shape) / (rows * columns), 1, rows, columns});
  return reshape(generate({matrices.shape[0], 1, columns, rows},
                          [&](int64_t n, int64_t, int64_t column, int64_t row) {
                            return matrices.at(n, 0, row, column);
                          }),
                 shape);
}

Array upsample_nearest(const Array& image, int factor) {
  return generate(
      {image.shape[0], image.shape[1] * factor, image.shape[2] * factor, image.shape[3]},
      [&](int64_t n, int64_t y, int64_t x, int64_t c) { return image.at(n, y / factor, x / factor, c); });
}

Array mix_experts(const Array& image, const Array& shares) {
  const int64_t experts = shares.shape[1];
  Shape shape = image.shape;
  shape[3] /= experts;
  return generate(shape, [&](int64_t n, int64_t y, int64_t x, int64_t c) {
    Real sum;
    for (int64_t e = 0; e < experts; ++e)
      sum += shares.values[n * experts + e] * image.at(n, y, x, e * shape[3] + c);
    return sum;
  });
}

Array pad_channels(const Array& image, int before, int after) {
  Shape shape = image.shape;
  shape[3] += before + after;
  return generate(shape, [&](int64_t n, int64_t y, int64_t x, int64_t c) {
    return c >= before && c - before < image.shape[3] ? image.at(n, y, x, c - before) : Real();
  });
}

Array add_bias(Array x, const Array& bias) {
  for (size_t i = 0; i < x.values.size(); ++i) x.values[i] += bias.values[i % bias.values.size()];
  return x;
}

Array conv2d(const Array& image, const Array& filter, ConvGeometry geometry) {
  const auto extent = [&](int axis, int padding, int dilation, int stride) {
    return (image.shape[axis] + padding - dilation * (filter.shape[axis] - 1) - 1) / stride + 1;
  };
  const Padding padding = geometry.padding;
  const int64_t height =
      extent(1, padding.top + padding.bottom, geometry.dilation.height, geometry.stride.height);
  const int64_t width =
      extent(2, padding.left + padding.right, geometry.dilation.width, geometry.stride.width);
  const int64_t depth = filter.shape[3];
  const auto output = [&](int64_t n, int64_t row, int64_t column, int64_t k) {
    const int64_t group = k / (filter.shape[0] / geometry.groups);
    Real sum;
    for (int64_t r = 0; r < filter.shape[1]; ++r) {
      for (int64_t s = 0; s < filter.shape[2]; ++s) {
        const int64_t y = row * geometry.stride.height - padding.top + r * geometry.dilation.height;
        const int64_t x = column * geometry.stride.width - padding.left + s * geometry.dilation.width;
        for (int64_t c = 0; inside(image, y, x) && c < depth; ++c)
          sum += image.at(n, y, x, group * depth + c) * filter.at(k, r, s, c);
      }
    }
    return sum;
  };
  return generate({image.shape[0], height, width, filter.shape[0]}, output);
}

Array linear(const Array& x, const Array& weight) {
  const int64_t out = weight.shape[0];
  const int64_t in = weight.shape[1];
  Array y({x.shape[0], out});
  for (int64_t n = 0; n < x.shape[0]; ++n) {
    for (int64_t o = 0; o < out; ++o) {
      for (int64_t i = 0; i < in; ++i)
        y.values[n * out + o] += x.values[n * in + i] * weight.values[o * in + i];
    }
  }
  return y;
}

Array matmul(const Array& a, const Array& b) {
  const auto without_axis = [](Array y, int from_end) {
    y.shape.erase(y.shape.end() - from_end);
    return y;
  };
  if (b.shape.size() == 1) return without_axis(matmul(a, reshape(b, {b.shape[0], 1})), 1);
  if (a.shape.size() == 1) return without_axis(matmul(reshape(a, {1, a.shape[0]}), b), 2);
  const size_t rank = std::max(a.shape.size(), b.shape.size());
  const auto widened = [&](Shape shape) {
    shape.insert(shape.begin(), rank - shape.size(), 1);
    return shape;
  };
  const Shape left = widened(a.shape);
  const Shape right = widened(b.shape);
  const int64_t rows = left[rank - 2];
  const int64_t depth = left.back();
  const int64_t columns = right.back();
  Shape shape(rank - 2);
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = std::max(left[axis], right[axis]);
  const int64_t batch = elements(shape);
  shape.insert(shape.end(), {rows, columns});

  // Which of an operand's matrices product `n` takes.
  const auto matrix = [&](const Shape& operand, int64_t n) {
    int64_t index = 0;
    int64_t step = 1;
    for (size_t axis = rank - 2; axis-- > 0; n /= shape[axis]) {
      index += n % shape[axis] % operand[axis] * step;
      step *= operand[axis];
    }
    return index;
  };
  const auto product = [&](int64_t n, int64_t, int64_t row, int64_t column) {
    Real sum;
    for (int64_t k = 0; k < depth; ++k) {
      sum += a.values[(matrix(left, n) * rows + row) * depth + k] *
             b.values[(matrix(right, n) * depth + k) * columns + column];
    }
    return sum;
  };
  return reshape(generate({batch, 1, rows, columns}, product), shape);
}

Array local_response_norm(const Array& x, const ResponseNormOptions& options) {
  Array y(x.shape);
  const int64_t channels = x.shape.back();
  for (int64_t i = 0; i < std::ssize(x.values); ++i) {
    Real squares;
    for (int64_t j = i - i % channels; j < i - i % channels + channels; ++j) {
      if (std::abs(i - j) <= options.window / 2) squares += x.values[j] * x.values[j];
    }
    y.values[i] = x.values[i] / exp(options.beta * log(options.k + options.alpha * squares));
  }
  return y;
}

Array max_pool(const Array& x, PoolWindow window) {
  return pool(x, window, [](const std::vector<Real>& seen) {
    return *std::ranges::max_element(seen, {}, &Real::value);
  });
}

Array avg_pool(const Array& x, PoolWindow window) { return pool(x, window, mean_of); }

Array global_avg_pool(const Array& image) {
  Array y = generate({image.shape[0], 1, 1, image.shape[3]}, [&](int64_t n, int64_t, int64_t, int64_t c) {
    std::vector<Real> seen(image.shape[1] * image.shape[2]);
    for (size_t i = 0; i < seen.size(); ++i) seen[i] = image.at(n, 0, static_cast<int64_t>(i), c);
    return mean_of(seen);
  });
  y.shape = {image.shape[0], image.shape[3]};
  return y;
}

ChannelStatistics channel_statistics(const Array& x) {
  ChannelStatistics statistics;
  const auto channels = static_cast<size_t>(x.shape.back());
  for (size_t c = 0; c < channels; ++c) {
    std::vector<Real> column;
    for (size_t i = c; i < x.values.size(); i += channels) column.push_back(x.values[i]);
    const Real mean = statistics.mean.emplace_back(mean_of(column));
    for (Real& value : column) value = (value - mean) * (value - mean);
    statistics.variance.push_back(mean_of(column));
  }
  return statistics;
}

Array batch_norm(Array x, const BatchNormArrays& parameters) {
  constexpr double kEpsilon = 1e-5;
  const ChannelStatistics statistics =
      Tape::current().training()
          ? channel_statistics(x)
          : ChannelStatistics{parameters.running_mean.values, parameters.running_var.values};
  for (size_t i = 0; i < x.values.size(); ++i) {
    const size_t c = i % x.shape.back();
    const Real normalized = (x.values[i] - statistics.mean[c]) / sqrt(statistics.variance[c] + kEpsilon);
    x.values[i] = normalized * parameters.gamma.values[c] + parameters.beta.values[c];
  }
  return x;
}

Scores class_loss(const Array& logits, const std::vector<ClassTarget>& targets, const ClassLoss& loss) {
  const int64_t classes = logits.shape[1];
  Scores scores;
  for (size_t n = 0; n < targets.size(); ++n) {
    const ClassTarget& target = targets[n];
    if (target.label == kNoLabel) continue;
    const Real* row = &logits.values[n * classes];
    Real normalizer;
    for (int64_t c = 0; c < classes; ++c) normalizer += exp(row[c]);

    Real own;
    double weight = loss.class_weights.empty() ? 1 : 0;
    for (int64_t c = 0; c < classes; ++c) {
      const double share =
          (c == target.label ? target.weight : 0) + (c == target.other_label ? 1.0 - target.weight : 0);
      if (!loss.class_weights.empty()) weight += share * loss.class_weights[c];
      double wanted = share * (1.0 - loss.smoothing) + loss.smoothing / static_cast<double>(classes);
      if (!loss.is_binary) {
        own = own - log(exp(row[c]) / normalizer) * wanted;
        continue;
      }
      if (loss.threshold) wanted = wanted > *loss.threshold ? 1 : 0;
      const Real both = log(exp(Real() - row[c]) + 1.0) * (loss.positive_weight * wanted) +
                        log(exp(row[c]) + 1.0) * (1 - wanted);
      own += loss.sums_classes ? both : both / static_cast<double>(classes);
    }
    scores.loss += own * weight / static_cast<double>(targets.size());

    std::vector<int> ranking(classes);
    std::iota(ranking.begin(), ranking.end(), 0);
    std::ranges::stable_sort(ranking, std::greater(), [&](int c) { return row[c].value; });
    const auto place =
        std::ranges::find(ranking, target.weight < 0.5 ? target.other_label : target.label) - ranking.begin();
    scores.top1 += place < 1 ? 1 : 0;
    scores.top5 += place < 5 ? 1 : 0;
  }
  return scores;
}

Array normalize_images(const Array& images, const Normalization& normalization,
                       const std::vector<ImageMix>& mixes) {
  const int64_t count = elements(images.shape) / images.shape[0];
  const ChannelStatistics of_images =
      channel_statistics(transpose(reshape(images, {images.shape[0], count})));
  return generate(images.shape, [&](int64_t n, int64_t y, int64_t x, int64_t c) {
    const auto normalized = [&](int64_t image) {
      if (normalization.per == Normalization::Per::image) {
        const double deviation = std::max(std::sqrt(of_images.variance[image].value), 1 / std::sqrt(count));
        return (images.at(image, y, x, c) - of_images.mean[image]) / deviation;
      }
      if (normalization.per == Normalization::Per::position) {
        const int64_t position = images.index(0, y, x, c);
        const double deviation = std::max(255.0 * normalization.position_deviation[position], 1.0);
        return (images.at(image, y, x, c) - 255.0 * normalization.position_mean[position]) / deviation;
      }
      return (images.at(image, y, x, c) / 255 - normalization.mean[c]) / normalization.deviation[c];
    };
    if (mixes.empty()) return normalized(n);
    const ImageMix& mix = mixes[n];
    if (mix.left <= x && x < mix.right && mix.top <= y && y < mix.bottom) return normalized(mix.partner);
    return normalized(n) * mix.weight + normalized(mix.partner) * (1.0 - mix.weight);
  });
}

double round_to(DType dtype, double value) {
  if (value == 0 || !std::isfinite(value)) return value;
  const int fraction_bits = dtype == DType::bf16 ? 7 : dtype == DType::fp16 ? 10 : 23;
  const int max_exponent = dtype == DType::fp16 ? 15 : 127;
  const double spacing = std::ldexp(1, std::max(std::ilogb(value), 1 - max_exponent) - fraction_bits);
  const double rounded = std::nearbyint(value / spacing) * spacing;
  return rounded != 0 && std::ilogb(rounded) > max_exponent ? std::copysign(INFINITY, value) : rounded;
}

}  // namespace kiln::reference
