// A plain training loop: a small residual network learns which way the stripes of a noisy image run.
// `custom_model FILE` also saves the result.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numbers>

#include "kiln/session.h"

namespace {

using kiln::Scope;
using kiln::Tensor;

constexpr int kSide = 16;
constexpr int kClasses = 4;

struct Stripes {
  Stripes(int count, kiln::Random& random) {
    for (int image = 0; image < count; ++image) {
      const auto label = static_cast<int32_t>(random.below(kClasses));
      const double angle = std::numbers::pi * label / kClasses;
      const double phase = random.uniform(0, 2 * std::numbers::pi);
      labels.push_back({label});
      for (int y = 0; y < kSide; ++y) {
        for (int x = 0; x < kSide; ++x) {
          const double level = 128 + 40 * std::sin(x * std::cos(angle) + y * std::sin(angle) + phase);
          pixels.push_back(static_cast<uint8_t>(std::clamp(level + 40 * random.normal(), 0.0, 255.0)));
        }
      }
    }
  }

  kiln::HostBatch batch() const { return {{pixels, {std::ssize(labels), kSide, kSide, 1}}, {labels}}; }

  std::vector<uint8_t> pixels;
  std::vector<kiln::ClassTarget> labels;
};

Tensor conv_bn(const Scope& s, Tensor x, int stride) {
  return kiln::BatchNorm{}(s / "bn",
                           kiln::Conv{.channels = 16, .kernel = 3, .stride = stride}(s / "conv", x));
}

kiln::ClassScores classify(const Scope& s, const std::vector<Tensor>& batch) {
  Tensor x = relu(conv_bn(s / "stem", normalize_images(batch[0], {}), 2));
  x = relu(conv_bn(s / "block", x, 1) + x);
  return cross_entropy(kiln::Dense{.features = kClasses}(s / "fc", global_avg_pool(x)), batch[1]);
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr int kBatch = 32;
  constexpr int kSteps = 100;
  kiln::Random random(0, kiln::RandomUse::synthetic);

  kiln::Session session([](const Scope& s, const auto& batch) { return kiln::Loss{classify(s, batch).loss}; },
                        Stripes(kBatch, random).batch(), {.optimizer = "adamw", .weight_decay = 0.01F});
  for (int step = 0; step < kSteps; ++step) {
    const float lr = 0.01F * static_cast<float>(kSteps - step) / kSteps;
    const kiln::StepResult result = session.step(Stripes(kBatch, random).batch(), lr);
    if (step % 20 == 0) std::printf("step %3d  loss %.4f\n", step, result.loss);
  }

  const auto count_right = session.evaluator(
      [](const Scope& s, const auto& batch) { return std::vector{classify(s, batch).top1}; });
  const float accuracy = count_right(Stripes(200, random).batch())[0][0] / 200;
  std::printf("%.1f%% of 200 new images are right\n", 100 * accuracy);
  if (argc > 1) session.save(argv[1]);
  return accuracy > 0.9F ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
