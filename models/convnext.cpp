// ConvNeXt (Liu et al., "A ConvNet for the 2020s") and its V2 (Woo et al.), with timm's tensor names.
#include <algorithm>
#include <array>

#include "kiln/error.h"
#include "models/families.h"
#include "models/parts.h"

namespace kiln::models {
namespace {

struct ConvNeXt {
  std::array<int, 4> depths;
  int width;  // Of the first stage.
  bool is_v2 = false;

  static constexpr LayerNorm kNorm{1e-6F};
  static constexpr double kDeviation = 0.02;

  static Tensor conv(const Parts& parts, const Scope& s, Tensor x, Conv layer) {
    layer.bias = true;
    if (parts.options().word("conv_init").empty()) layer.deviation = kDeviation;
    return parts.conv(s, x, layer);
  }

  Tensor branch(const Parts& parts, const Scope& s, Tensor x) const {
    const int channels = x.channels();
    const bool as_matrix = width >= 96;  // From `tiny` up, timm stores these two as Linear layers.
    x = kNorm(s / "norm",
              conv(parts, s / "conv_dw", x, {.channels = channels, .kernel = 7, .groups = channels}));
    x = gelu(conv(parts, s / "mlp" / "fc1", x, {.channels = 4 * channels, .as_matrix = as_matrix}));
    if (is_v2) x = GlobalResponseNorm{}(s / "mlp" / "grn", x);
    x = conv(parts, s / "mlp" / "fc2", x, {.channels = channels, .as_matrix = as_matrix});
    return is_v2 ? x : LayerScale{1e-6F}(s, x);
  }

  Tensor operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
    const Parts parts(options);
    if (std::min(x.shape()[1], x.shape()[2]) < 32)
      throw Error("a ConvNeXt needs an --img-size of at least 32");
    x = kNorm(s / "stem" / 1,
              conv(parts, s / "stem" / 0, x, {.channels = width, .kernel = 4, .stride = 4, .padding = 0}));
    const int last = depths[0] + depths[1] + depths[2] + depths[3] - 1;
    for (int stage = 0, count = 0; stage < 4; ++stage) {
      const Scope own = s / "stages" / stage;
      if (stage > 0) {
        x = kNorm(own / "downsample" / 0, x);
        x = conv(parts, own / "downsample" / 1, x,
                 {.channels = width << stage, .kernel = 2, .stride = 2, .padding = 0});
      }
      for (int index = 0; index < depths[stage]; ++index, ++count)
        x = x + drop_path(branch(parts, own / "blocks" / index, x), parts.path_rate(1.0 * count / last));
    }
    x = parts.dropped(kNorm(s / "head" / "norm", global_avg_pool(x)));
    return parts.classifier(s / "head" / "fc", x, {.deviation = kDeviation});
  }
};

}  // namespace

ModelFamily convnexts() {
  struct Size {
    const char* name;
    ConvNeXt net;
    bool has_v2;
  };
  const Size sizes[] = {{"atto", {{2, 2, 6, 2}, 40}, true},  {"femto", {{2, 2, 6, 2}, 48}, false},
                        {"pico", {{2, 2, 6, 2}, 64}, false}, {"nano", {{2, 2, 8, 2}, 80}, true},
                        {"tiny", {{3, 3, 9, 3}, 96}, true},  {"small", {{3, 3, 27, 3}, 96}, false},
                        {"base", {{3, 3, 27, 3}, 128}, true}};
  std::vector<Model> members;
  for (const bool is_v2 : {false, true}) {
    for (const Size& size : sizes) {
      if (is_v2 && !size.has_v2) continue;
      members.push_back({.forward = ConvNeXt{size.net.depths, size.net.width, is_v2},
                         .head = "head.fc",
                         .name = std::string(is_v2 ? "convnextv2_" : "convnext_") + size.name,
                         .options = {conv_init_option(std::nullopt), dense_init_option(), drop_rate_option(),
                                     drop_path_option()},
                         .usual_input = {data::Interpolation::bicubic},
                         .is_in_timm = true});
    }
  }
  return family_of(std::move(members));
}

}  // namespace kiln::models
