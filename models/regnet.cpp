// RegNetX and RegNetY (Radosavovic et al., "Designing Network Design Spaces"), with timm's tensor names.
#include <algorithm>
#include <cmath>
#include <map>

#include "models/families.h"
#include "models/parts.h"

namespace kiln::models {
namespace {

struct RegNet {
  int depth;
  double first_width, slope, ratio;  // The paper's w_0, w_a and w_m.
  int group_width;
  bool excites = false;

  // Widths rise in a line from block to block, and are rounded to powers of the ratio. Equal ones are a
  // stage.
  std::map<int, int> depths_by_width() const {
    std::map<int, int> stages;
    for (int index = 0; index < depth; ++index) {
      const double power = std::rint(std::log(1 + slope * index / first_width) / std::log(ratio));
      ++stages[8 * static_cast<int>(std::rint(first_width * std::pow(ratio, power) / 8))];
    }
    return stages;
  }

  Tensor block(const Parts& parts, const Scope& s, Tensor x, const Conv& spatial, float path_rate) const {
    const Conv across{.channels = spatial.channels};
    Tensor y = relu(parts.conv_bn(s / "conv1", x, across));
    y = relu(parts.conv_bn(s / "conv2", y, spatial));
    if (excites) y = SqueezeExcite{.reduced = x.channels() / 4, .init = parts.conv_init()}(s / "se", y);
    y = drop_path(parts.conv_bn(s / "conv3", y, across, parts.last_gamma()), path_rate);
    if (spatial.stride != 1) x = parts.conv_bn(s / "downsample", x, {.channels = y.channels(), .stride = 2});
    return relu(y + x);
  }

  Tensor operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
    const Parts parts(options);
    x = relu(parts.conv_bn(s / "stem", x, {.channels = 32, .kernel = 3, .stride = 2}));
    int stage = 1;
    int count = 0;
    for (const auto& [width, blocks] : depths_by_width()) {
      const int group = std::min(group_width, width);
      const auto groups = static_cast<int>(std::rint(1.0 * width / group));
      const Scope own = s / numbered("s", stage++);
      for (int index = 0; index < blocks; ++index, ++count) {
        const Conv spatial{
            .channels = groups * group, .kernel = 3, .stride = index == 0 ? 2 : 1, .groups = groups};
        x = block(parts, own / numbered("b", index + 1), x, spatial, parts.path_rate(count / (depth - 1.0)));
      }
    }
    return parts.pooled_classifier(s / "head" / "fc", x, {.deviation = 0.01});
  }
};

}  // namespace

ModelFamily regnets() {
  // Named for their multiply-adds, in hundreds of millions.
  const std::pair<const char*, RegNet> designs[] = {
      {"regnetx_002", {13, 24, 36.44, 2.49, 8}},         {"regnetx_004", {22, 24, 24.48, 2.54, 16}},
      {"regnetx_006", {16, 48, 36.97, 2.24, 24}},        {"regnetx_008", {16, 56, 35.73, 2.28, 16}},
      {"regnetx_016", {18, 80, 34.01, 2.25, 24}},        {"regnetx_032", {25, 88, 26.31, 2.25, 48}},
      {"regnetx_040", {23, 96, 38.65, 2.43, 40}},        {"regnetx_064", {17, 184, 60.83, 2.07, 56}},
      {"regnetx_080", {23, 80, 49.56, 2.88, 120}},       {"regnety_002", {13, 24, 36.44, 2.49, 8, true}},
      {"regnety_004", {16, 48, 27.89, 2.09, 8, true}},   {"regnety_006", {15, 48, 32.54, 2.32, 16, true}},
      {"regnety_008", {14, 56, 38.84, 2.4, 16, true}},   {"regnety_016", {27, 48, 20.71, 2.65, 24, true}},
      {"regnety_032", {21, 80, 42.63, 2.66, 24, true}},  {"regnety_040", {22, 96, 31.41, 2.24, 64, true}},
      {"regnety_064", {25, 112, 33.22, 2.27, 72, true}}, {"regnety_080", {17, 192, 76.82, 2.19, 56, true}}};
  std::vector<Model> members;
  members.reserve(std::size(designs));
  for (const auto& [name, net] : designs) {
    members.push_back({.forward = net,
                       .head = "head.fc",
                       .name = name,
                       .options = residual_options(FanInit::he_out),
                       .usual_input = {data::Interpolation::bicubic},
                       .is_in_timm = true});
  }
  return family_of(std::move(members));
}

}  // namespace kiln::models
