// HRNet (Wang et al., "Deep High-Resolution Representation Learning"), with timm's tensor names.
#include "kiln/error.h"
#include "models/families.h"
#include "models/parts.h"

namespace kiln::models {
namespace {

/// Finest first; each has half the resolution of the one before, and twice the channels.
using Branches = std::vector<Tensor>;

Conv halving(int channels) { return {.channels = channels, .kernel = 3, .stride = 2}; }

Tensor four_blocks(const Parts& parts, const Scope& s, Tensor x, ResidualBlock block) {
  for (int index = 0; index < 4; ++index) x = block(parts, s / index, x);
  return x;
}

// Brings one branch to the resolution and width of another.
Tensor carry(const Parts& parts, const Scope& s, const Branches& branches, int from, int to) {
  Tensor x = branches[from];
  const int channels = branches[to].channels();
  if (from > to)
    return upsample_nearest(parts.listed_conv_bn(s, x, {.channels = channels}), 1 << (from - to));
  const int last = to - from - 1;
  for (int step = 0; step < last; ++step) x = relu(parts.listed_conv_bn(s / step, x, halving(x.channels())));
  return parts.listed_conv_bn(s / last, x, halving(channels));
}

enum class Outputs { all, finest };

Branches exchange_module(const Parts& parts, const Scope& s, Branches branches, float last_gamma,
                         Outputs outputs) {
  const int count = static_cast<int>(branches.size());
  for (int i = 0; i < count; ++i)
    branches[i] =
        four_blocks(parts, s / "branches" / i, branches[i],
                    {.bottleneck = false, .width = branches[i].channels(), .last_gamma = last_gamma});
  Branches fused;
  for (int to = 0; to < (outputs == Outputs::all ? count : 1); ++to) {
    Tensor sum = branches[to];
    for (int from = 0; from < count; ++from) {
      if (from != to) sum = sum + carry(parts, s / "fuse_layers" / to / from, branches, from, to);
    }
    fused.push_back(relu(sum));
  }
  return fused;
}

Branches trunk(const Parts& parts, const Scope& s, Tensor x, int width, float last_gamma, Outputs outputs) {
  constexpr int kModules[] = {1, 4, 3};
  constexpr int kCoarsestStride = 32;
  if (x.shape()[1] % kCoarsestStride != 0 || x.shape()[2] % kCoarsestStride != 0)
    throw Error("HRNet needs an --img-size, or a height and a width, that 32 divides, not " +
                std::to_string(x.shape()[1]) + "x" + std::to_string(x.shape()[2]));

  x = relu(parts.numbered_conv_bn(s, 1, x, halving(64)));
  x = relu(parts.numbered_conv_bn(s, 2, x, halving(64)));
  x = four_blocks(parts, s / "layer1", x, {.bottleneck = true, .width = 64, .last_gamma = last_gamma});
  Branches branches{relu(parts.listed_conv_bn(s / "transition1" / 0, x, {.channels = width, .kernel = 3}))};
  for (int branch = 1; branch < 4; ++branch) {
    const Scope transition = s / numbered("transition", branch) / branch / 0;
    branches.push_back(relu(parts.listed_conv_bn(transition, x, halving(width << branch))));
    for (int index = 0; index < kModules[branch - 1]; ++index) {
      const bool is_last = branch == 3 && index + 1 == kModules[2];
      branches = exchange_module(parts, s / numbered("stage", branch + 1) / index, branches, last_gamma,
                                 is_last ? outputs : Outputs::all);
    }
    x = branches.back();
  }
  return branches;
}

struct HrNet {
  int width;

  Tensor operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
    const Parts parts(options);
    const Branches branches = trunk(parts, s, x, width, 1, Outputs::all);
    const auto widened = [&](int i) {
      return ResidualBlock{.bottleneck = true, .width = 32 << i}(parts, s / "incre_modules" / i / 0,
                                                                 branches[i]);
    };
    x = widened(0);
    for (int i = 1; i < 4; ++i) {
      const Tensor own = widened(i);
      const Conv down{.channels = own.channels(), .kernel = 3, .stride = 2, .bias = true};
      x = own + relu(parts.listed_conv_bn(s / "downsamp_modules" / (i - 1), x, down));
    }
    x = relu(parts.listed_conv_bn(s / "final_layer", x, {.channels = 2048, .bias = true}));
    return parts.pooled_classifier(s / "classifier", x, {.init = FanInit::lecun});
  }
};

// For each cell of a grid with stride 4: `hm`, the logit of each type of keypoint; `reg`, the point's place
// in the cell; and `em`, an embedding for each type, which the points of one instance share.
struct PoseHrNet {
  int width;

  NamedTensors operator()(const Scope& s, Tensor x, const ModelOptions& options) const {
    // A probability of 0.1, so that the empty cells do not swamp the first steps.
    constexpr double kFirstLogit = -2.19;
    const Parts parts(options);
    // Through blocks that all start at 1, no local detail reaches the heads, and the embeddings collapse.
    x = trunk(parts, s, x, width, parts.last_gamma(), Outputs::finest).front();
    const auto head = [&](const Scope& own, int channels, double first_bias) {
      const Tensor hidden = relu(parts.conv(own / 0, x, {.channels = 256, .kernel = 3, .bias = true}));
      const Tensor y = parts.conv(own / 2, hidden, {.channels = channels});
      return add_bias(y, (own / 2).parameter("bias", {channels}, Role::affine, Init::constant(first_bias)));
    };
    return {{"hm", head(s / "hm", options.classes, kFirstLogit)},
            {"reg", head(s / "reg", 2, 0)},
            {"em", head(s / "em", options.classes, 0)}};
  }
};

Model pose_hrnet(int width) {
  return {.default_classes = 17,
          .default_image_size = 512,
          .head = "hm.2",
          .name = numbered("pose_hrnet_w", width),
          .task = "keypoints",
          .features = PoseHrNet{width},
          .options = {conv_init_option(FanInit::glorot_uniform), zero_init_last_option()}};
}

}  // namespace

ModelFamily hrnets() {
  std::vector<Model> members;
  for (const int width : {18, 32})
    members.push_back(
        {.forward = HrNet{width},
         .head = "classifier",
         .name = numbered("hrnet_w", width),
         .options = {conv_init_option(FanInit::he_out), dense_init_option(), drop_rate_option()},
         .is_in_timm = true});
  for (const int width : {18, 32}) members.push_back(pose_hrnet(width));
  ModelFamily family = family_of(std::move(members));
  family.aliases = {{"hrnet_w18c", "hrnet_w18"}, {"hrnet_w32c", "hrnet_w32"}};
  return family;
}

}  // namespace kiln::models
