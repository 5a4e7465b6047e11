// Pre-activation ResNets for small images: He et al.'s v2, and Zagoruyko and Komodakis's wide ones.
#include "models/cifar.h"
#include "models/families.h"

namespace kiln::models {
namespace {

struct WideBlock {
  int width;
  int stride;
  bool projects;

  Tensor operator()(const Parts& parts, const Scope& s, Tensor x) const {
    Tensor y = relu(BatchNorm{}(s / "bn1", x));
    if (projects) x = parts.conv(s / "downsample", y, {.channels = width, .stride = stride});
    y = parts.conv(s / "conv1", y, {.channels = width, .kernel = 3, .stride = stride});
    y = parts.dropped(relu(BatchNorm{}(s / "bn2", y)));
    return parts.conv(s / "conv2", y, {.channels = width, .kernel = 3}) + x;
  }
};

struct WideResNet {
  int blocks;
  int widening;

  Tensor operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
    const Parts parts(options);
    x = parts.conv(s / "conv1", x, {.channels = 16, .kernel = 3});
    for (int stage = 0; stage < 3; ++stage) {
      for (int index = 0; index < blocks; ++index) {
        const WideBlock block{.width = widening * (16 << stage),
                              .stride = stage > 0 && index == 0 ? 2 : 1,
                              .projects = index == 0};
        x = block(parts, s / numbered("layer", stage + 1) / index, x);
      }
    }
    x = global_avg_pool(relu(BatchNorm{}(s / "norm", x)));
    return parts.classifier(s / "fc", x, {.init = FanInit::glorot_normal});
  }
};

std::optional<Model> find_wide_resnet(std::string_view name) {
  constexpr int kMaxWidening = 32;
  if (const std::optional<int> depth = number_after("cifar_resnetv2_", name))
    return cifar_model(WideResNet{blocks_per_stage(name, *depth, 2), 1}, FanInit::glorot_normal);

  // wrn_<depth>_<widening>
  const std::string_view front = name.substr(0, name.rfind('_'));
  const std::optional<int> depth = number_after("wrn_", front);
  const std::optional<int> widening = number_after("_", name.substr(front.size()));
  if (!depth || !widening) return std::nullopt;
  if (*widening < 1 || *widening > kMaxWidening) {
    throw Error("there is no " + std::string(name) + ": the widening factor must be from 1 to " +
                std::to_string(kMaxWidening));
  }
  return cifar_model(WideResNet{blocks_per_stage(name, *depth, 4), *widening}, FanInit::glorot_normal);
}

}  // namespace

ModelFamily wide_resnets() {
  return {{"cifar_resnetv2_20", "cifar_resnetv2_56", "wrn_16_4", "wrn_22_4", "wrn_28_10"}, find_wide_resnet};
}

}  // namespace kiln::models
