#include "tasks/counting/oracle.h"

#include <cmath>
#include <numbers>

namespace kiln::reference {
namespace {

double sinc(double u) { return std::sin(std::numbers::pi * u) / (std::numbers::pi * u); }

// Each method's filter, at `u` inputs from an output's centre.
double filter(Reduction method, double u) {
  const double far = std::abs(u);
  switch (method) {
    case Reduction::bilinear:
      return std::max(0.0, 1 - far);
    case Reduction::area:
      return far < 1 ? 1 : 0;
    case Reduction::nearest:
      return u > 0 && u < 1 ? 1 : 0;
    case Reduction::bicubic:  // Keys' kernel, with a = -1/2.
      if (far < 1) return (1.5 * far - 2.5) * far * far + 1;
      return far < 2 ? ((-0.5 * far + 2.5) * far - 4) * far + 2 : 0;
    case Reduction::lanczos:
      break;
  }
  return far < 5 ? sinc(u) * sinc(u / 5) : 0;
}

// Row i has the weights of output i.
std::vector<std::vector<double>> halving_matrix(Reduction method, int64_t inputs) {
  std::vector matrix(inputs / 2, std::vector<double>(inputs));
  for (int64_t i = 0; i < inputs / 2; ++i) {
    double total = 0;
    for (int64_t j = 0; j < inputs; ++j)
      total += matrix[i][j] = filter(method, static_cast<double>(j - 2 * i) - 0.5);
    for (double& weight : matrix[i]) weight /= total;
  }
  return matrix;
}

using Features = std::vector<Real>;

Real squared_distance(const Features& a, const Features& b) {
  Real sum;
  for (size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

Real mean(const Features& features) {
  Real sum;
  for (const Real feature : features) sum += feature;
  return sum / static_cast<double>(features.size());
}

}  // namespace

Array counting_views(const Array& images, const std::vector<Reduction>& methods) {
  const int64_t batch = images.shape[0];
  const int64_t height = images.shape[1] / 2;  // Of a view.
  const int64_t width = images.shape[2] / 2;
  Array views({5 * batch, height, width, images.shape[3]});
  for (int64_t n = 0; n < batch; ++n) {
    const auto down = halving_matrix(methods[n], 2 * height);
    const auto across = halving_matrix(methods[n], 2 * width);
    for (int64_t pixel = 0; pixel < 4 * height * width; ++pixel) {
      const int64_t y = pixel / (2 * width);
      const int64_t x = pixel % (2 * width);
      for (int64_t c = 0; c < images.shape[3]; ++c) {
        const Real value = images.at(n, y, x, c);
        views.at((1 + y / height * 2 + x / width) * batch + n, y % height, x % width, c) = value;
        for (int64_t out = 0; out < height * width; ++out)
          views.at(n, out / width, out % width, c) += value * (down[out / width][y] * across[out % width][x]);
      }
    }
  }
  return views;
}

std::vector<Real> counting_loss(const Array& counts, double margin) {
  const int64_t batch = counts.shape[0] / 5;
  const int64_t width = counts.shape[1];
  const auto sum_of_views = [&](int64_t image, int first, int end) {
    Features sum(width);
    for (int view = first; view < end; ++view) {
      for (int64_t i = 0; i < width; ++i) sum[i] += counts.values[(view * batch + image) * width + i];
    }
    return sum;
  };
  const auto shortfall = [&](Real distance) { return distance.value < margin ? margin - distance : Real(); };

  std::vector<Real> means(8);
  const int64_t pairs = batch / 2;
  for (int64_t x = 0; x < pairs; ++x) {
    const Features d_x = sum_of_views(x, 0, 1);
    const Features d_y = sum_of_views(x + pairs, 0, 1);
    const Features t_x = sum_of_views(x, 1, 5);
    const Features t_y = sum_of_views(x + pairs, 1, 5);
    const Real matching = squared_distance(d_x, t_x) + squared_distance(d_y, t_y);
    const Real hinge = shortfall(squared_distance(d_y, t_x)) + shortfall(squared_distance(d_x, t_y));
    const Real terms[] = {matching + hinge,
                          matching,
                          hinge,
                          (mean(d_x) + mean(d_y)) / 2,
                          (mean(t_x) + mean(t_y)) / 8,
                          squared_distance(d_y, t_x),
                          squared_distance(d_x, t_y),
                          squared_distance(d_x, d_y)};
    for (size_t i = 0; i < means.size(); ++i) means[i] += terms[i] / static_cast<double>(pairs);
  }
  return means;
}

}  // namespace kiln::reference
