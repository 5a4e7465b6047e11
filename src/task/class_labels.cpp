#include "task/class_labels.h"

#include <algorithm>
#include <cmath>

namespace kiln::class_labels {
namespace {

using data::Mixing;
using data::Size;

// The logarithm of a Gamma(shape) variate (Marsaglia and Tsang 2000). The variate itself underflows
// for small shapes.
double log_gamma_variate(double shape, Random& random) {
  const auto log_uniform = [&] { return std::log(1 - random.uniform()); };
  if (shape < 1) {
    const double boost = log_uniform() / shape;
    return boost + log_gamma_variate(shape + 1, random);
  }
  const double d = shape - 1.0 / 3;
  while (true) {
    const double x = random.normal();
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && log_uniform() < x * x / 2 + d - d * v + d * std::log(v)) return std::log(d * v);
  }
}

double symmetric_beta(double alpha, Random& random) {
  const double log_x = log_gamma_variate(alpha, random);
  const double log_y = log_gamma_variate(alpha, random);
  return 1 / (1 + std::exp(log_y - log_x));
}

// The share of the mixed image, and so of its target, that is the sample's own.
float own_share(const ImageMix& mix, Size image) {
  const Size box{mix.right - mix.left, mix.bottom - mix.top};
  return mix.weight * (1 - static_cast<float>(box.area()) / static_cast<float>(image.area()));
}

// Samples that share a draw all take the random numbers of the first among them.
int first_to_share_draw(Mixing::Per per, int sample, int partner) {
  if (per == Mixing::Per::batch) return 0;
  return per == Mixing::Per::pair ? std::min(sample, partner) : sample;
}

}  // namespace

std::vector<data::Field> fields() { return {data::Field::of<ClassTarget>(), data::Field::of<ImageMix>()}; }

void label_and_mix(std::span<const data::Sample> batch, const Mixing& mixing,
                   const data::BatchPosition& position) {
  const auto count = static_cast<int>(batch.size());
  const bool mixes = mixing.enabled() && (mixing.epochs == 0 || position.epoch < mixing.epochs);
  for (int i = 0; i < count; ++i) {
    const data::Sample& sample = batch[i];
    const int partner = count - 1 - i;
    ImageMix mix;
    if (mixes && partner != i) {
      Random random = position.random(RandomUse::mix, first_to_share_draw(mixing.per, i, partner));
      mix = random_mix(mixing, sample.pixels.size(), partner, random);
    }
    const float share = own_share(mix, sample.pixels.size());
    mix_of(sample) = mix;
    target_of(sample) = {
        .label = sample.label, .other_label = share < 1 ? batch[partner].label : kNoLabel, .weight = share};
  }
}

void mix_own_fields(std::span<const data::Sample> batch) {
  for (size_t i = 0; i < batch.size() / 2; ++i) {
    const data::Sample& one = batch[i];
    const data::Sample& other = batch[batch.size() - 1 - i];
    for (size_t field = kFieldCount; field < one.fields.size(); ++field) {
      const std::span<float> a = one.field<float>(field);
      const std::span<float> b = other.field<float>(field);
      for (size_t k = 0; k < a.size(); ++k) {
        const float own = a[k];
        a[k] = std::lerp(b[k], own, target_of(one).weight);
        b[k] = std::lerp(own, b[k], target_of(other).weight);
      }
    }
  }
}

ImageMix random_mix(const Mixing& options, Size image, int partner, Random& random) {
  if (!random.chance(options.probability)) return {};
  const bool cut =
      options.cutmix_alpha > 0 && (options.mixup_alpha == 0 || random.chance(options.cutmix_probability));
  const double share = symmetric_beta(cut ? options.cutmix_alpha : options.mixup_alpha, random);
  if (!cut) return {.partner = partner, .weight = static_cast<float>(std::max(share, 1 - share))};

  // As in the paper, the centre falls anywhere and the image's border clips the box.
  const int half_width = static_cast<int>(image.width * std::sqrt(1 - share)) / 2;
  const int half_height = static_cast<int>(image.height * std::sqrt(1 - share)) / 2;
  const int x = static_cast<int>(random.below(image.width));
  const int y = static_cast<int>(random.below(image.height));
  return {.partner = partner,
          .left = std::max(x - half_width, 0),
          .top = std::max(y - half_height, 0),
          .right = std::min(x + half_width, image.width),
          .bottom = std::min(y + half_height, image.height)};
}

}  // namespace kiln::class_labels
