// Darknet-53 (Redmon and Farhadi, "YOLOv3"), with timm's tensor names.
#include "models/families.h"
#include "models/parts.h"

namespace kiln::models {
namespace {

Tensor darknet53(const Scope& s, Tensor x, const ModelOptions& options) {
  constexpr int kDepths[] = {1, 2, 8, 8, 4};
  constexpr double kLastBlock = 22;
  const Parts parts(options);
  const auto unit = [&](const Scope& scope, Tensor input, Conv conv, float gamma = 1) {
    return leaky_relu(parts.conv_bn(scope, input, conv, gamma), options.number("leaky_slope"));
  };

  x = unit(s / "stem" / "conv1", x, {.channels = 32, .kernel = 3});
  for (int stage = 0, count = 0; stage < 5; ++stage) {
    const int width = 64 << stage;
    x = unit(s / "stages" / stage / "conv_down", x, {.channels = width, .kernel = 3, .stride = 2});
    for (int index = 0; index < kDepths[stage]; ++index, ++count) {
      const Scope block = s / "stages" / stage / "blocks" / index;
      const Tensor narrow = unit(block / "conv1", x, {.channels = width / 2});
      const Tensor branch =
          unit(block / "conv2", narrow, {.channels = width, .kernel = 3}, parts.last_gamma());
      x = x + drop_path(branch, parts.path_rate(count / kLastBlock));
    }
  }
  return parts.pooled_classifier(s / "head" / "fc", x, {.deviation = 0.01});
}

}  // namespace

ModelFamily darknets() {
  std::vector<ModelOption> options = residual_options();
  options.push_back({"leaky_slope", 0.1, "Slope of the leaky ReLU below zero", {0, 1}});
  return family_of({{.forward = darknet53,
                     .default_image_size = 256,
                     .head = "head.fc",
                     .name = "darknet53",
                     .options = options,
                     .is_in_timm = true}});
}

}  // namespace kiln::models
