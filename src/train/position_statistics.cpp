#include "train/position_statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/check.h"

namespace kiln::train {

void measure_positions(Normalization& normalization, const data::Source& images, data::LoaderOptions options,
                       Cluster& cluster) {
  options.mode = data::Mode::evaluation;
  options.rank = cluster.rank();
  options.ranks = cluster.size();
  const size_t values = options.preprocessing.shape().bytes();
  // Whole numbers, which doubles add exactly in any order. Bad images are black, so they add nothing.
  std::vector<double> sums(values);
  std::vector<double> squares(values);
  std::array count{0.0};

  data::Loader loader(images, options);
  loader.start();
  for (int64_t step = 0; step < loader.steps_per_epoch(); ++step) {
    const data::Batch batch = loader.next();
    count[0] += batch.count() - batch.bad;
    for (int image = 0; image < batch.count(); ++image) {
      const uint8_t* pixels = &batch.pixels[image * values];
      for (size_t i = 0; i < values; ++i) {
        sums[i] += pixels[i];
        squares[i] += pixels[i] * pixels[i];
      }
    }
  }
  cluster.sum(sums);
  cluster.sum(squares);
  cluster.sum(count);
  require(count[0] > 0, "--data has no readable training image");

  std::vector<float>& means = normalization.position_mean;
  std::vector<float>& deviations = normalization.position_deviation;
  means.resize(values);
  deviations.resize(values);
  for (size_t i = 0; i < values; ++i) {
    const double mean = sums[i] / count[0];
    means[i] = static_cast<float>(mean / 255);
    deviations[i] = static_cast<float>(std::sqrt(std::max(squares[i] / count[0] - mean * mean, 0.0)) / 255);
  }
  // Where the data has a blank margin, an object that a random crop moves there would be blown up.
  const double typical =
      std::accumulate(deviations.begin(), deviations.end(), 0.0) / static_cast<double>(values);
  for (float& deviation : deviations) deviation = std::max(deviation, static_cast<float>(typical / 2));
}

}  // namespace kiln::train
