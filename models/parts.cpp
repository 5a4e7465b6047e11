#include "models/parts.h"

#include <algorithm>
#include <charconv>

namespace kiln::models {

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

Tensor Parts::classifier(const Scope& s, Tensor features, Dense usual) const {
  usual.features = options_.classes;
  if (options_.dense_init) {
    usual.init = *options_.dense_init;
    usual.deviation.reset();
  }
  return usual(s, features);
}

Tensor Parts::pooled_classifier(const Scope& s, Tensor x, Dense usual) const {
  return classifier(s, dropout(global_avg_pool(x), options_.drop_rate.value_or(0)), usual);
}

Tensor ResidualBlock::operator()(const Parts& parts, const Scope& s, Tensor x) const {
  const Conv spatial{.channels = width, .kernel = 3, .stride = stride};
  Tensor y;
  if (bottleneck) {
    y = relu(parts.numbered_conv_bn(s, 1, x, {.channels = width}));
    y = relu(parts.numbered_conv_bn(s, 2, y, spatial));
    y = parts.numbered_conv_bn(s, 3, y, {.channels = 4 * width}, last_gamma);
  } else {
    y = relu(parts.numbered_conv_bn(s, 1, x, spatial));
    y = parts.numbered_conv_bn(s, 2, y, {.channels = width, .kernel = 3}, last_gamma);
  }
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

ModelFamily family_of(std::vector<Model> members) {
  ModelFamily family;
  for (const Model& model : members) family.names.push_back(model.name);
  family.find = [members = std::move(members)](std::string_view name) -> std::optional<Model> {
    const auto found = std::ranges::find(members, name, &Model::name);
    return found == members.end() ? std::nullopt : std::optional(*found);
  };
  return family;
}

}  // namespace kiln::models
