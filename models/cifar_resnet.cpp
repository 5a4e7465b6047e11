// The small-image ResNets of He et al.: 6n + 2 layers, and shortcuts without parameters. In the CondConv
// form (Yang et al.) every convolution has several experts, which each sample blends in its own way.
#include "models/cifar.h"
#include "models/families.h"

namespace kiln::models {
namespace {

Tensor plain_conv(const Parts& parts, const Scope& s, Tensor x, int channels, int stride) {
  return parts.conv(s, x, {.channels = channels, .kernel = 3, .stride = stride});
}

// Convolving with a blend of filters equals blending the convolutions, and those are one library call. The
// weight holds the experts' filters one after another.
Tensor conditional_conv(const Parts& parts, const Scope& s, Tensor x, int channels, int stride) {
  constexpr float kTemperature = 30;
  const int experts = parts.options().whole_number("num_experts");
  const Dense routing{.features = experts, .init = parts.dense_init().value_or(FanInit::glorot_uniform)};
  (s / "routing").enter();
  const Tensor summary = parts.dropped(global_avg_pool(x));
  const Tensor shares = softmax(routing(s / "routing", summary), kTemperature);

  const Init init = init_for(parts.conv_init(), {channels, 3, 3, x.channels()});
  const Tensor filters = s.parameter("weight", {experts * channels, 3, 3, x.channels()}, Role::weight, init);
  return mix_experts(conv2d(x, filters, {.stride = stride, .padding = 1}), shares);
}

struct CifarResNet {
  int blocks;
  decltype(&plain_conv) conv;

  Tensor block(const Parts& parts, const Scope& s, Tensor x, int width, int stride) const {
    Tensor y = relu(BatchNorm{}(s / "bn1", conv(parts, s / "conv1", x, width, stride)));
    y = BatchNorm{}(s / "bn2", conv(parts, s / "conv2", y, width, 1));
    if (stride == 1) return relu(y + x);
    (s / "downsample").enter();
    return relu(y + pad_channels(avg_pool(x, {.size = stride, .ceil_mode = true}), width / 4, width / 4));
  }

  Tensor operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
    const Parts parts(options);
    x = relu(BatchNorm{}(s / "bn1", conv(parts, s / "conv1", x, 16, 1)));
    for (int stage = 0; stage < 3; ++stage) {
      for (int index = 0; index < blocks; ++index)
        x = block(parts, s / numbered("layer", stage + 1) / index, x, 16 << stage,
                  stage > 0 && index == 0 ? 2 : 1);
    }
    if (conv == conditional_conv)
      return parts.classifier(s / "fc", global_avg_pool(x), {});  // Its dropout is elsewhere.
    return parts.pooled_classifier(s / "fc", x, {});
  }
};

std::optional<Model> find(std::string_view name) {
  if (const std::optional<int> depth = number_after("cifar_resnet", name))
    return cifar_model(CifarResNet{blocks_per_stage(name, *depth, 2), plain_conv}, FanInit::he_in);
  if (const std::optional<int> depth = number_after("condconv_resnet", name)) {
    Model model =
        cifar_model(CifarResNet{blocks_per_stage(name, *depth, 2), conditional_conv}, FanInit::he_in, 0.2);
    model.options.push_back({"num_experts", 3, "Experts of each conditional convolution", {1, 64}});
    return model;
  }
  return std::nullopt;
}

}  // namespace

ModelFamily cifar_resnets() {
  ModelFamily family{.find = find, .aliases = {{"cond_cifar_resnet", "condconv_resnet56"}}};
  for (const int depth : {8, 20, 32, 44, 56, 110}) family.names.push_back(numbered("cifar_resnet", depth));
  for (const int depth : {20, 56}) family.names.push_back(numbered("condconv_resnet", depth));
  return family;
}

}  // namespace kiln::models
