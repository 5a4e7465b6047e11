#include "harness/cases.h"

#include <algorithm>

#include "tasks/keypoints/oracle.h"

namespace kiln::harness {
namespace {

using reference::ImageTargets;

constexpr double kLossScale = 128;

struct Scene {
  const char* name;
  Shape shape;             // Of the heatmaps.
  std::vector<int> found;  // The instances of each image, in turn.
};

// 270 instances are more than a block has threads.
// The grids are small enough for points to share cells. Each instance lacks some points, or all of them.
std::vector<ImageTargets> random_targets(Random& random, const Scene& scene) {
  const auto below = [&](int64_t count) { return static_cast<int32_t>(random.below(count)); };
  const auto share = [&] { return static_cast<float>(random.uniform()); };
  const Shape& shape = scene.shape;
  std::vector<ImageTargets> images(shape[0]);
  for (size_t n = 0; n < images.size(); ++n) {
    images[n].instances.assign(std::ranges::max(scene.found) + 1, std::vector<PointTarget>(shape[3]));
    for (int instance = 1; instance <= scene.found[n % scene.found.size()]; ++instance) {
      for (PointTarget& point : images[n].instances[instance]) {
        if (random.chance(0.8)) point = {below(shape[2]), below(shape[1]), 1 + below(4), share(), share()};
      }
    }
    images[n].ignored = {{}, {below(3), below(3), below(shape[2]), below(shape[1])}};
  }
  return images;
}

struct FedTargets {
  Tensor points, ignored;
};

FedTargets feed(Trial& trial, const std::vector<ImageTargets>& images) {
  std::vector<PointTarget> points;
  std::vector<IgnoredRegion> ignored;
  for (const ImageTargets& image : images) {
    for (const auto& instance : image.instances)
      points.insert(points.end(), instance.begin(), instance.end());
    ignored.insert(ignored.end(), image.ignored.begin(), image.ignored.end());
  }
  const auto field = [&](const auto& items) {
    const auto bytes = static_cast<int64_t>(std::span(items).size_bytes() / images.size());
    return trial.feed_bytes({DType::uint8, {std::ssize(images), bytes}}, items);
  };
  return {field(points), field(ignored)};
}

// Losses are fp32 in every precision, so their errors are weighed against fp32's tolerance.
double loss_error(const Values& actual, reference::Real expected, DType precision) {
  return relative_error(actual, {expected.value}) * tolerance_for(precision) / tolerance_for(DType::fp32);
}

double focal_error(Device& device, DType precision, const Scene& scene) {
  Random random(7, RandomUse::synthetic);
  const std::vector<ImageTargets> images = random_targets(random, scene);
  // Wide enough to be clamped at both ends.
  const Values values = random_values(random, elements(scene.shape), precision, -2, 6);

  const reference::Tape tape(true);
  const reference::Array array = variables(scene.shape, values);
  const reference::Real expected = focal_loss(array, images);

  Trial trial(device, precision, true);
  const Tensor logits = trial.feed(scene.shape, values, precision);
  const FedTargets targets = feed(trial, images);
  const Tensor loss = focal_loss(logits, targets.points, targets.ignored);
  const std::vector<Values> actual =
      trial.run_with_gradients({loss}, {loss, trial.feed({}, {kLossScale}, DType::fp32), {logits}});
  return worse(loss_error(actual[0], expected, precision),
               relative_error(actual[1], gradient_of(array, tape.gradients(expected * kLossScale))));
}

double points_error(Device& device, DType precision, const Scene& scene) {
  Random random(8, RandomUse::synthetic);
  const std::vector<ImageTargets> images = random_targets(random, scene);
  const Shape offset_shape{scene.shape[0], scene.shape[1], scene.shape[2], 2};
  const Values embedding_values = random_values(random, elements(scene.shape), precision);
  const Values offset_values = random_values(random, elements(offset_shape), precision, 0.5, 0.5);

  const reference::Tape tape(true);
  const reference::Array embeddings = variables(scene.shape, embedding_values);
  const reference::Array offsets = variables(offset_shape, offset_values);
  const reference::Real losses[] = {pull_loss(embeddings, images), push_loss(embeddings, images),
                                    offset_loss(offsets, images)};
  const std::vector<double> expected =
      tape.gradients((losses[0] + losses[1] * 3 + losses[2] * 0.5) * kLossScale);

  Trial trial(device, precision, true);
  const Tensor maps[] = {trial.feed(scene.shape, embedding_values, precision),
                         trial.feed(offset_shape, offset_values, precision)};
  const PointScores scores = point_losses(maps[0], maps[1], feed(trial, images).points);
  const Tensor total = scores.pull + scores.push * 3 + scores.offset * 0.5F;
  const std::vector<Values> actual =
      trial.run_with_gradients({scores.pull, scores.push, scores.offset},
                               {total, trial.feed({}, {kLossScale}, DType::fp32), {maps[0], maps[1]}});

  double error = worse(relative_error(actual[3], gradient_of(embeddings, expected)),
                       relative_error(actual[4], gradient_of(offsets, expected)));
  for (int i = 0; i < 3; ++i) error = worse(error, loss_error(actual[i], losses[i], precision));
  return error;
}

// The host refuses such a point as an input, so here it is a constant. It must add nothing to the loss.
double wild_point_error(Device& device, DType precision) {
  Trial trial(device, precision, false);
  const Tensor map = trial.feed({1, 2, 2, 1}, {1, 2, 3, 4}, precision);
  const Tensor point = trial.constant(PointTarget{.row = 1 << 30, .radius = 1});
  return std::abs(trial.run({point_losses(map, pad_channels(map, 0, 1), point).offset})[0][0]);
}

double recolor_error(Device& device, DType precision, int channels) {
  const Shape shape{3, 19, 23, channels};
  Random random(9, RandomUse::synthetic);
  std::vector<uint8_t> pixels(elements(shape));
  for (uint8_t& pixel : pixels) pixel = static_cast<uint8_t>(random.bits());
  std::vector<ColorMap> colors(shape[0]);
  for (ColorMap& map : colors) {
    for (int c = 0; c < 3; ++c) {
      for (float& factor : map.matrix[c]) factor = static_cast<float>(random.normal());
      map.shift[c] = static_cast<float>(50 * random.normal());
    }
  }

  const reference::Tape tape(false);
  const reference::Array expected =
      normalize_images(recolor(variables(shape, {pixels.begin(), pixels.end()}), colors), {}, {});

  Trial trial(device, precision, false);
  const Tensor images = trial.feed_bytes({DType::uint8, shape}, pixels);
  const Tensor y = normalize_recolored(images, {}, trial.feed_bytes(records<ColorMap>(shape[0]), colors));
  return relative_error(trial.run({y})[0], values_of(expected.values));
}

}  // namespace

void keypoints_cases(Cases& cases) {
  const Scene scenes[] = {{"no_object", {2, 5, 7, 2}, {0}},
                          {"one_object", {1, 9, 6, 3}, {1}},
                          {"17_types", {4, 11, 13, 17}, {5, 0, 1, 2}},
                          {"1_type", {3, 7, 5, 1}, {4}},
                          {"270_objects", {2, 13, 10, 2}, {270, 3}}};
  for (const Scene& scene : scenes) {
    cases.check(fmt::format("keypoint_focal_{}", scene.name), focal_error, scene);
    cases.check(fmt::format("keypoint_points_{}", scene.name), points_error, scene);
  }
  cases.check_within(0, "keypoint_out_of_range", wild_point_error);
  cases.check("normalize_recolored_rgb", recolor_error, 3);
  cases.check("normalize_recolored_grey", recolor_error, 1);
}

}  // namespace kiln::harness
