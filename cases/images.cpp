#include "harness/cases.h"
#include "ops/place_images.h"

namespace kiln::harness {
namespace {

double normalize_error(Device& device, DType precision, int channels, int padding,
                       const std::vector<ImageMix>& mixes, Normalization::Per per) {
  const Shape shape{3, 19, 23, channels};
  Random random(4, RandomUse::synthetic);
  std::vector<uint8_t> pixels(elements(shape));
  for (uint8_t& pixel : pixels) pixel = static_cast<uint8_t>(random.bits());
  const int64_t per_image = elements(shape) / shape[0];
  std::fill_n(pixels.begin() + per_image, per_image, 2);  // A blank image, but for one value.
  pixels[per_image] = 3;
  Normalization normalization{.per = per};
  for (int64_t i = 0; i < per_image; ++i) {
    normalization.position_mean.push_back(static_cast<float>(random.uniform()));
    normalization.position_deviation.push_back(static_cast<float>(i == 7 ? 0 : random.uniform(0.005, 0.02)));
  }

  const reference::Tape tape(false);
  const reference::Array images = variables(shape, {pixels.begin(), pixels.end()});
  const reference::Array expected = pad_channels(normalize_images(images, normalization, mixes), 0, padding);

  Trial trial(device, precision, false);
  const Tensor input = trial.feed_bytes({DType::uint8, shape}, pixels);
  const Tensor mix = mixes.empty() ? Tensor() : trial.feed_bytes(records<ImageMix>(shape[0]), mixes);
  const Tensor y = pad_channels(normalize_images(input, normalization, mix), 0, padding);
  return relative_error(trial.run({y})[0], values_of(expected.values));
}

// The host refuses such a partner as an input, so here it is a constant. The kernel must not read it.
double wild_partner_error(Device& device, DType precision) {
  Trial trial(device, precision, false);
  const Tensor image = trial.feed_bytes({DType::uint8, {1, 2, 2, 1}}, std::vector<uint8_t>{1, 90, 170, 255});
  const Tensor mix = trial.constant(ImageMix{.partner = 1 << 30, .weight = 0});
  const std::vector<Values> actual =
      trial.run({normalize_images(image, {}), normalize_images(image, {}, mix)});
  return relative_error(actual[1], actual[0]);
}

// Of the second image, whose rows are 1 2 3 and 4 5 6, in two channels.
double placing_error(Device& device, DType precision) {
  Trial trial(device, precision, false);
  const std::vector<uint8_t> pixels{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6};
  const Tensor images = trial.feed_bytes({DType::uint8, {2, 2, 3, 2}}, pixels);
  const Tensor placement = trial.constant(ImagePlacement{.index = 1, .right = 1, .down = -1, .flip = 1});
  const auto levels = [](Tensor placed) {
    return normalize_images(placed, {.mean = {0, 0, 0}, .deviation = {1 / 255.0F, 1 / 255.0F, 1}});
  };
  const std::vector<Values> actual =
      trial.run({levels(place_images(images, placement, std::array<uint8_t, 3>{8, 9, 0})),
                 levels(place_images(images, placement, std::nullopt)),
                 levels(place_images(images, ImagePlacement{.right = -1}))});
  double error = relative_error(actual[0], Values{8, 9, 6, 6, 5, 5, 8, 9, 8, 9, 8, 9});
  error = worse(error, relative_error(actual[1], Values{5, 5, 6, 6, 5, 5, 2, 2, 3, 3, 2, 2}));
  return worse(error, relative_error(actual[2], Values{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                                                       2, 2, 3, 3, 2, 2, 5, 5, 6, 6, 5, 5}));
}

}  // namespace

void images_cases(Cases& cases) {
  using Per = Normalization::Per;
  const std::vector<ImageMix> mixes{
      {.partner = 2, .weight = 0.7F}, {}, {.partner = 0, .left = 3, .top = 5, .right = 23, .bottom = 9}};
  cases.check("normalize_rgb", normalize_error, 3, 0, std::vector<ImageMix>(), Per::channel);
  cases.check("normalize_mixed_padded", normalize_error, 3, 1, mixes, Per::channel);
  cases.check("normalize_grey", normalize_error, 1, 0, mixes, Per::channel);
  cases.check("normalize_per_position", normalize_error, 3, 1, mixes, Per::position);
  cases.check("normalize_per_image", normalize_error, 3, 1, mixes, Per::image);
  cases.check_within(0, "normalize_partner_out_of_range", wild_partner_error);
  cases.check_within(1e-6, "place_images", placing_error);
}

}  // namespace kiln::harness
