#include "train/whitening.h"

#include <numeric>

#include "data/subset.h"

namespace kiln::train {
namespace {

using Matrix = std::vector<std::vector<double>>;

// Sums over patches, of grey levels. They are whole numbers, so they are exact. A last value of 1 in each
// patch makes the last row the sums of the others.
class PatchMoments {
 public:
  explicit PatchMoments(const Shape& filter)
      : height_(static_cast<int>(filter[1])),
        row_(static_cast<int>(filter[2] * filter[3])),
        planes_(height_ * row_ + 1),
        sums_(planes_.size(), std::vector<double>(planes_.size())) {}

  void add(data::ImageView image) {
    const int across = (image.row_bytes() - row_) / image.channels + 1;
    const int down = image.height - height_ + 1;
    for (std::vector<int16_t>& plane : planes_) plane.assign(size_t{1} * across * down, 1);
    for (int place = 0; place < height_ * row_; ++place) {
      for (int y = 0; y < down; ++y) {
        const uint8_t* from = image.row(y + place / row_) + place % row_;
        for (int x = 0; x < across; ++x) planes_[place][y * across + x] = from[x * image.channels];
      }
    }
    for (size_t i = 0; i < planes_.size(); ++i) {
      for (size_t j = 0; j <= i; ++j) sums_[j][i] = sums_[i][j] += dot(planes_[i], planes_[j]);
    }
  }

  // The mean of v v', for the normalised patch v.
  Matrix normalised(const Normalization& normalization, int channels) const {
    const size_t size = planes_.size() - 1;
    const double count = sums_[size][size];
    Matrix moments(size, std::vector<double>(size));
    for (size_t i = 0; i < size; ++i) {
      for (size_t j = 0; j < size; ++j) {
        const double mean_i = 255.0 * normalization.mean[i % channels];
        const double mean_j = 255.0 * normalization.mean[j % channels];
        const double centred =
            (sums_[i][j] - mean_i * sums_[j][size] - mean_j * sums_[i][size]) / count + mean_i * mean_j;
        moments[i][j] = centred / (255.0 * 255 * normalization.deviation[i % channels] *
                                   normalization.deviation[j % channels]);
      }
    }
    return moments;
  }

 private:
  static double dot(std::span<const int16_t> a, std::span<const int16_t> b) {
    constexpr size_t kMostFor32Bits = 1 << 15;
    double sum = 0;
    for (size_t first = 0; first < a.size(); first += kMostFor32Bits) {
      const size_t count = std::min(kMostFor32Bits, a.size() - first);
      sum += std::inner_product(&a[first], &a[first] + count, &b[first], 0);
    }
    return sum;
  }

  int height_;
  int row_;
  std::vector<std::vector<int16_t>> planes_;
  Matrix sums_;
};

// Jacobi's method. It leaves the eigenvalues on the diagonal, and returns an eigenvector in each row.
Matrix diagonalise(Matrix& a) {
  constexpr int kSweeps = 20;  // It converges quadratically, in well under half as many.
  Matrix vectors(a.size(), std::vector<double>(a.size()));
  for (size_t i = 0; i < a.size(); ++i) vectors[i][i] = 1;
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (size_t q = 0; q < a.size(); ++q) {
      for (size_t p = 0; p < q; ++p) {
        if (a[p][q] == 0) continue;
        const double angle = std::atan(2 * a[p][q] / (a[p][p] - a[q][q])) / 2;
        const auto rotate = [c = std::cos(angle), s = std::sin(angle)](double& x, double& y) {
          std::tie(x, y) = std::pair(c * x + s * y, c * y - s * x);
        };
        for (size_t k = 0; k < a.size(); ++k) rotate(a[p][k], a[q][k]);
        for (auto& row : a) rotate(row[p], row[q]);
        for (size_t k = 0; k < a.size(); ++k) rotate(vectors[p][k], vectors[q][k]);
      }
    }
  }
  return vectors;
}

Matrix measure_patches(const Shape& filter, const TrainOptions& options, const data::Source& images) {
  constexpr int64_t kImages = 5000;
  const data::Subset some = data::spread_over(images, kImages);
  data::Loader loader(some, {.mode = data::Mode::evaluation,
                             .preprocessing = options.loader.preprocessing,
                             .batch_size = 64,
                             .workers = options.loader.workers,
                             .cache_mb = 0});
  PatchMoments moments(filter);
  int good = 0;
  loader.start();
  for (int64_t step = 0; step < loader.steps_per_epoch(); ++step) {
    const data::Batch batch = loader.next();
    for (int i = 0; i < batch.count(); ++i) {
      if (batch.was_bad[i] == 0) moments.add(batch.samples[i].pixels);
    }
    good += batch.count() - batch.bad;
  }
  require(good > 0, "--data has no readable training image");
  return moments.normalised(options.description.normalization, static_cast<int>(filter[3]));
}

void whiten(std::span<float> filter, const Parameter& parameter, const TrainOptions& options,
            const data::Source& images) {
  constexpr size_t kLargestPatch = 256;
  const Shape& shape = parameter.shape;
  const size_t patch = filter.size() / shape[0];
  require(shape.size() == 4 && shape[3] == options.loader.preprocessing.channels && patch <= kLargestPatch &&
              shape[0] <= 2 * static_cast<int64_t>(patch),
          "{} is {}; to whiten, a filter takes up to {} values of the image, and has at most twice as many "
          "outputs",
          parameter.name, to_string(shape), kLargestPatch);
  require(options.description.normalization.per == Normalization::Per::channel,
          "{} whitens, which needs --normalize channel", parameter.name);
  Matrix moments = measure_patches(shape, options, images);
  const Matrix vectors = diagonalise(moments);
  std::vector<size_t> order(patch);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return moments[i][i]; });
  for (size_t i = 0; i < filter.size(); ++i) {
    const size_t vector = order[i / patch % patch];
    const double sign = i / patch < patch ? 1 : -1;
    filter[i] = static_cast<float>(sign * vectors[vector][i % patch] /
                                   std::sqrt(moments[vector][vector] + parameter.init.scale));
  }
}

}  // namespace

void start_whitening_filters(std::span<float> weights, const ParameterLayout& layout,
                             const TrainOptions& options, const data::Source& images) {
  for (const Parameter& parameter : layout.parameters()) {
    if (parameter.init.kind != Init::Kind::whitening) continue;
    const std::span filter = weights.subspan(parameter.offset, parameter.count());
    const std::vector<float> drawn = layout.initial_values(options.loader.seed);
    if (std::equal(filter.begin(), filter.end(), drawn.begin() + parameter.offset))
      whiten(filter, parameter, options, images);
  }
}

}  // namespace kiln::train
