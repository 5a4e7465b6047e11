#include "models/inverted.h"

#include <algorithm>
#include <cmath>

namespace kiln::models {
namespace {

class InvertedLayers {
 public:
  InvertedLayers(const InvertedNet& net, const Parts& parts) : net_(net), parts_(parts) {}

  // TensorFlow's SAME puts the odd pixel of padding below and to the right.
  Conv spatial(Tensor x, int channels, int kernel, int stride, int groups = 1) const {
    Conv conv{.channels = channels, .kernel = kernel, .stride = stride, .groups = groups};
    const auto needed = [&](int axis) {
      return std::max(0, kernel - 1 - static_cast<int>(x.shape()[axis] - 1) % stride);
    };
    if (net_.pads_as_tensorflow)
      conv.padding = {needed(1) / 2, (needed(1) + 1) / 2, needed(2) / 2, (needed(2) + 1) / 2};
    return conv;
  }

  Conv depthwise(Tensor x, int kernel, int stride) const {
    return spatial(x, x.channels(), kernel, stride, x.channels());
  }

  Tensor unit(const Scope& s, const char* name, int norm, Tensor x, const Conv& conv,
              Activation f = {}) const {
    x = BatchNorm{}(s / numbered("bn", norm), parts_.conv(s / name, x, conv));
    return is_identity(f) ? x : activate(x, f);
  }

  Tensor branch(const Scope& s, Tensor x, const Inverted& block) const {
    const Activation f = block.activation.value_or(net_.activation);
    const Conv widen{.channels = rounded_channels(x.channels() * block.expansion)};
    const Conv project{.channels = block.channels};
    const auto filtered = [&](Tensor y, int norm) {
      y = unit(s, "conv_dw", norm, y, depthwise(y, block.kernel, block.stride), f);
      return block.excites ? squeeze_excite(x.channels(), y.channels())(s / "se", y) : y;
    };
    switch (block.kind) {
      case Inverted::plain:
      case Inverted::skipped:
        return unit(s, "conv", 1, x, spatial(x, block.channels, block.kernel, block.stride), f);
      case Inverted::separable:
        return unit(s, "conv_pw", 2, filtered(x, 1), project);
      case Inverted::expanded:
        return unit(s, "conv_pwl", 3, filtered(unit(s, "conv_pw", 1, x, widen, f), 2), project);
      case Inverted::fused:
        x = unit(s, "conv_exp", 1, x, spatial(x, widen.channels, block.kernel, block.stride), f);
        return unit(s, "conv_pwl", 2, x, project);
      case Inverted::universal:
        break;
    }
    if (block.first_kernel > 0)
      x = parts_.conv_bn(s / "dw_start", x,
                         depthwise(x, block.first_kernel, block.kernel > 0 ? 1 : block.stride));
    x = activate(parts_.conv_bn(s / "pw_exp", x, widen), f);
    if (block.kernel > 0)
      x = activate(parts_.conv_bn(s / "dw_mid", x, depthwise(x, block.kernel, block.stride)), f);
    return parts_.conv_bn(s / "pw_proj", x, project);
  }

  Tensor features(const Scope& s, Tensor x) const {
    if (net_.version == InvertedNet::Version::v2)
      return global_avg_pool(unit(s, "conv_head", 2, x, {.channels = net_.head_channels}, net_.activation));
    const bool has_norm = net_.version == InvertedNet::Version::v4;
    const Dense widen{
        .features = net_.head_channels, .bias = !has_norm, .init = parts_.conv_init(), .as_filter = true};
    x = widen(s / "conv_head", global_avg_pool(x));
    return activate(has_norm ? BatchNorm{}(s / "norm_head", x) : x, net_.activation);
  }

 private:
  SqueezeExcite squeeze_excite(int inputs, int gated) const {
    SqueezeExcite layer{inputs / 4,         net_.activation, activations::Sigmoid{},
                        parts_.conv_init(), "conv_reduce",   "conv_expand"};
    if (net_.version == InvertedNet::Version::v2) return layer;
    layer.reduced = rounded_channels(gated / 4.0);
    layer.activation = activations::Rectifier{0};
    layer.gate = activations::HardSigmoid{};
    return layer;
  }

  const InvertedNet& net_;
  const Parts& parts_;
};

}  // namespace

Tensor InvertedNet::operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
  const Parts parts(options);
  const InvertedLayers layers(*this, parts);
  double blocks = 0;
  for (const std::vector<Inverted>& rows : stages) {
    for (const Inverted& row : rows) blocks += row.repeats;
  }

  x = layers.unit(s, "conv_stem", 1, x, layers.spatial(x, stem_channels, 3, 2), activation);
  for (int stage = 0, count = 0; stage < std::ssize(stages); ++stage) {
    int index = 0;
    for (Inverted block : stages[stage]) {
      for (int repeat = 0; repeat < block.repeats; ++repeat, ++count, block.stride = 1) {
        const Tensor y = layers.branch(s / "blocks" / stage / index++, x, block);
        const bool has_shortcut =
            block.kind != Inverted::plain && block.stride == 1 && y.shape() == x.shape();
        x = has_shortcut ? drop_path(y, parts.path_rate(count / blocks)) + x : y;
      }
    }
  }
  return parts.classifier(s / "classifier", parts.dropped(layers.features(s, x)),
                          {.init = FanInit::uniform_out});
}

InvertedNet InvertedNet::scaled(double width, double depth) const {
  InvertedNet net = *this;
  net.stem_channels = rounded_channels(stem_channels * width);
  net.head_channels = std::max(head_channels, rounded_channels(head_channels * width));
  for (std::vector<Inverted>& rows : net.stages) {
    for (Inverted& row : rows) {
      row.channels = rounded_channels(row.channels * width);
      row.repeats = static_cast<int>(std::ceil(row.repeats * depth));
    }
  }
  return net;
}

Model InvertedNet::named(std::string name, int image_size, double crop_pct) const {
  return {.forward = *this,
          .default_image_size = image_size,
          .head = "classifier",
          .name = std::move(name),
          .options = {conv_init_option(FanInit::he_out), dense_init_option(), drop_rate_option(),
                      drop_path_option()},
          .usual_input = {data::Interpolation::bicubic, crop_pct},
          .bn_epsilon = pads_as_tensorflow ? 1e-3F : 1e-5F,
          .is_in_timm = true};
}

}  // namespace kiln::models
