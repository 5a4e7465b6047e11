#include "models/parts.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace kiln::models {
namespace {

using Affects = ModelOption::Affects;

constexpr std::pair<std::string_view, FanInit> kInits[] = {{"glorot_normal", FanInit::glorot_normal},
                                                           {"glorot_uniform", FanInit::glorot_uniform},
                                                           {"he_in", FanInit::he_in},
                                                           {"he_out", FanInit::he_out},
                                                           {"lecun", FanInit::lecun}};

std::optional<FanInit> init_named(std::string_view name) {
  for (const auto& [known, init] : kInits) {
    if (known == name) return init;
  }
  return std::nullopt;
}

ModelOption init_option(const char* name, const char* help, std::optional<FanInit> usual) {
  ModelOption option{.name = name, .usual = std::string(), .help = help, .affects = Affects::first_weights};
  for (const auto& [known, init] : kInits) {
    option.choices.emplace_back(known);
    if (init == usual) option.usual = std::string(known);
  }
  return option;
}

}  // namespace

ModelOption conv_init_option(std::optional<FanInit> usual) {
  return init_option("conv_init", "How the filters start", usual);
}

ModelOption dense_init_option() { return init_option("dense_init", "How the matrices start", std::nullopt); }

ModelOption zero_init_last_option() {
  return {.name = "zero_init_last",
          .usual = true,
          .help = "Do not start residual branches at zero",
          .affects = Affects::first_weights};
}

ModelOption drop_rate_option(double usual) {
  return {.name = "drop_rate",
          .usual = usual,
          .help = "Dropout rate",
          .range = {0, 0.99},
          .affects = Affects::training,
          .flag = "--drop"};
}

ModelOption drop_path_option() {
  return {.name = "drop_path_rate",
          .usual = 0.0,
          .help = "Stochastic depth: the rate rises from 0 in the first block toward this one",
          .range = {0, 0.99},
          .affects = Affects::training,
          .flag = "--drop-path"};
}

int rounded_channels(double channels) {
  const int nearest = std::max(8, static_cast<int>(channels + 4) / 8 * 8);
  return nearest < 0.9 * channels ? nearest + 8 : nearest;
}

Parts::Parts(const ModelOptions& options)
    : options_(options), conv_init_(init_named(options.word("conv_init")).value_or(FanInit::he_in)) {}

std::optional<FanInit> Parts::dense_init() const { return init_named(options_.word("dense_init")); }

Tensor Parts::conv(const Scope& s, Tensor x, Conv layer) const {
  layer.init = conv_init_;
  return layer(s, x);
}

Tensor Parts::numbered_conv_bn(const Scope& s, int number, Tensor x, Conv layer, float gamma) const {
  return BatchNorm{gamma}(s / numbered("bn", number), conv(s / numbered("conv", number), x, layer));
}

Tensor Parts::listed_conv_bn(const Scope& s, Tensor x, Conv layer) const {
  return BatchNorm{}(s / 1, conv(s / 0, x, layer));
}

Tensor Parts::conv_bn(const Scope& s, Tensor x, Conv layer, float gamma) const {
  return BatchNorm{gamma}(s / "bn", conv(s / "conv", x, layer));
}

Tensor Parts::classifier(const Scope& s, Tensor features, Dense usual) const {
  usual.features = options_.classes;
  if (const std::optional<FanInit> init = dense_init()) {
    usual.init = *init;
    usual.deviation.reset();
  }
  return usual(s, features);
}

Tensor Parts::pooled_classifier(const Scope& s, Tensor x, Dense usual) const {
  return classifier(s, dropped(global_avg_pool(x)), usual);
}

Tensor ResidualBlock::operator()(const Parts& parts, const Scope& s, Tensor x) const {
  Conv spatial{.channels = inner_width, .kernel = 3, .stride = stride, .groups = groups};
  // timm's ResNets count the outputs of all the groups toward the fan-out.
  if (groups > 1 && parts.conv_init() == FanInit::he_out)
    spatial.deviation = std::sqrt(2.0 / (9 * inner_width));
  Tensor y;
  if (bottleneck) {
    y = relu(parts.numbered_conv_bn(s, 1, x, {.channels = inner_width}));
    y = relu(parts.numbered_conv_bn(s, 2, y, spatial));
    y = parts.numbered_conv_bn(s, 3, y, {.channels = 4 * width}, last_gamma);
    if (excites) y = SqueezeExcite{.reduced = y.channels() / 16, .init = parts.conv_init()}(s / "se", y);
  } else {
    y = relu(parts.numbered_conv_bn(s, 1, x, spatial));
    y = parts.numbered_conv_bn(s, 2, y, {.channels = width, .kernel = 3}, last_gamma);
  }
  y = drop_path(y, path_rate);
  if (stride == 1 && x.channels() == y.channels()) return relu(y + x);

  const Scope shortcut = s / "downsample";
  if (!pooled_shortcut)
    return relu(y + parts.listed_conv_bn(shortcut, x, {.channels = y.channels(), .stride = stride}));
  (shortcut / 0).enter();
  if (stride != 1) x = avg_pool(x, {.size = stride, .ceil_mode = true});
  return relu(y + BatchNorm{}(shortcut / 2, parts.conv(shortcut / 1, x, {.channels = y.channels()})));
}

std::optional<int> number_after(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  int number = 0;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
  return numbered(prefix, number) == name ? std::optional(number) : std::nullopt;
}

}  // namespace kiln::models
