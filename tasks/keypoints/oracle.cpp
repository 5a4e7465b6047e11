#include "tasks/keypoints/oracle.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::reference {
namespace {

Real square(Real x) { return x * x; }
Real magnitude(Real x) { return x.value < 0 ? Real() - x : x; }

Real mean_or_zero(const std::vector<Real>& values) {
  return std::accumulate(values.begin(), values.end(), Real()) / std::max<double>(1, values.size());
}

// Calls visit(image, type, point) for each labelled point.
template <class Visit>
void for_points(const std::vector<ImageTargets>& images, const Visit& visit) {
  for (int64_t n = 0; n < std::ssize(images); ++n) {
    for (const std::vector<PointTarget>& instance : images[n].instances) {
      for (int64_t k = 0; k < std::ssize(instance); ++k) {
        if (instance[k].radius > 0) visit(n, k, instance[k]);
      }
    }
  }
}

Array heatmaps(const Shape& shape, const std::vector<ImageTargets>& images) {
  Array heat(shape);
  for_points(images, [&](int64_t n, int64_t k, const PointTarget& point) {
    const int r = point.radius;
    const double sigma = (2 * r + 1) / 6.0;
    for (int y = std::max(point.row - r, 0); y <= point.row + r && y < shape[1]; ++y) {
      for (int x = std::max(point.column - r, 0); x <= point.column + r && x < shape[2]; ++x) {
        const double distance = std::hypot(x - point.column, y - point.row);
        heat.at(n, y, x, k) =
            std::max(heat.at(n, y, x, k).value, std::exp(-std::pow(distance / sigma, 2) / 2));
      }
    }
  });
  return heat;
}

// The embeddings of each instance that has any.
std::vector<std::vector<Real>> embeddings_in(const Array& embeddings, int64_t n, const ImageTargets& image) {
  std::vector<std::vector<Real>> instances;
  for (const std::vector<PointTarget>& instance : image.instances) {
    std::vector<Real> own;
    for (int64_t k = 0; k < std::ssize(instance); ++k) {
      if (instance[k].radius > 0) own.push_back(embeddings.at(n, instance[k].row, instance[k].column, k));
    }
    if (!own.empty()) instances.push_back(own);
  }
  return instances;
}

}  // namespace

Real focal_loss(const Array& logits, const std::vector<ImageTargets>& images) {
  const Shape& shape = logits.shape;
  const Array heat = heatmaps(shape, images);
  Real sum;
  int peaks = 0;
  for (int64_t i = 0; i < elements(shape); ++i) {
    const int64_t x = i / shape[3] % shape[2];
    const int64_t y = i / shape[3] / shape[2] % shape[1];
    const auto holds = [&](const IgnoredRegion& region) {
      return region.left <= x && x < region.right && region.top <= y && y < region.bottom;
    };
    // The clamp moves the value by a constant, and so lets the gradient through.
    const Real logit = logits.values[i];
    const double limit = std::log((1 - 1e-5) / 1e-5);
    const Real p = 1 / (1 + exp(logit.value - std::clamp(logit.value, -limit, limit) - logit));
    if (heat.values[i].value == 1) {
      sum += square(1 - p) * log(p);
      ++peaks;
    } else if (std::ranges::none_of(images[i / (elements(shape) / shape[0])].ignored, holds)) {
      sum += std::pow(1 - heat.values[i].value, 4) * square(p) * log(1 - p);
    }
  }
  return sum / -std::max(1, peaks);
}

Real pull_loss(const Array& embeddings, const std::vector<ImageTargets>& images) {
  std::vector<Real> of_images;
  for (int64_t n = 0; n < std::ssize(images); ++n) {
    std::vector<Real> variances;
    for (std::vector<Real> instance : embeddings_in(embeddings, n, images[n])) {
      const Real mean = mean_or_zero(instance);
      for (Real& embedding : instance) embedding = square(embedding - mean);
      variances.push_back(mean_or_zero(instance));
    }
    of_images.push_back(mean_or_zero(variances));
  }
  return mean_or_zero(of_images);
}

Real push_loss(const Array& embeddings, const std::vector<ImageTargets>& images) {
  std::vector<Real> of_images;
  for (int64_t n = 0; n < std::ssize(images); ++n) {
    const std::vector<std::vector<Real>> instances = embeddings_in(embeddings, n, images[n]);
    std::vector<Real> means(instances.size());
    std::ranges::transform(instances, means.begin(), mean_or_zero);
    std::vector<Real> pairs;
    for (const Real& a : means) {
      for (const Real& b : means) {
        if (&a != &b) pairs.push_back(exp(Real() - square(a - b)) / 2);
      }
    }
    of_images.push_back(mean_or_zero(pairs));
  }
  return mean_or_zero(of_images);
}

Real offset_loss(const Array& offsets, const std::vector<ImageTargets>& images) {
  Real sum;
  int points = 0;
  for_points(images, [&](int64_t n, int64_t /*type*/, const PointTarget& point) {
    sum += (magnitude(offsets.at(n, point.row, point.column, 0) - point.x) +
            magnitude(offsets.at(n, point.row, point.column, 1) - point.y)) /
           2;
    ++points;
  });
  return sum / (points + 1e-4);
}

Array recolor(const Array& images, const std::vector<ColorMap>& colors) {
  const int64_t channels = images.shape[3];
  Array result(images.shape);
  for (int64_t i = 0; i < elements(images.shape); ++i) {
    const ColorMap& map = colors[i / (elements(images.shape) / images.shape[0])];
    const int64_t c = i % channels;
    result.values[i] = map.shift[c];
    for (int j = 0; j < 3; ++j) result.values[i] += map.matrix[c][j] * images.values[i - c + j % channels];
  }
  return result;
}

}  // namespace kiln::reference
