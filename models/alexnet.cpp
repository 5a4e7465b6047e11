// The AlexNet of the counting recipe: no groups, and a ReLU after every layer, since counts are not negative.
#include <algorithm>

#include "models/families.h"
#include "models/parts.h"

namespace kiln::models {
namespace {

struct Stage {
  const char* name;
  Conv conv;
  bool has_response_norm;
  std::optional<PoolWindow> max_pool;
  PoolWindow probe_pool;  // Leaves 6,000 to 10,000 features of a 256-pixel image.
};

constexpr PoolWindow kHalving{.size = 3, .stride = 2, .padding = 1};

const Stage kStages[] = {
    {"1", {.channels = 96, .kernel = 11, .stride = 4}, true, kHalving, {.size = 7, .padding = 3}},
    {"2", {.channels = 256, .kernel = 5}, true, kHalving, {.size = 6, .padding = 2}},
    {"3", {.channels = 384, .kernel = 3}, false, std::nullopt, {.size = 4}},
    {"4", {.channels = 384, .kernel = 3}, false, std::nullopt, {.size = 4}},
    {"5",
     {.channels = 256, .kernel = 3},
     false,
     PoolWindow{.size = 3, .stride = 2},
     {.size = 3, .padding = 1}}};

Tensor activated(const Scope& s, const std::string& number, Tensor x, const ModelOptions& options) {
  return relu(options.is_on("batch_norm") ? BatchNorm{}(s / ("bn" + number), x) : x);
}

// Batch norm's shift takes the place of a bias.
Tensor convolved(const Scope& s, const Stage& stage, Tensor x, const ModelOptions& options) {
  Conv conv = stage.conv;
  conv.bias = !options.is_on("batch_norm");
  const std::string number = stage.name;
  return activated(s, number, Parts(options).conv(s / ("conv" + number), x, conv), options);
}

Tensor pooled(const Stage& stage, Tensor x, const ModelOptions& options) {
  if (stage.has_response_norm && options.is_on("response_norm")) x = local_response_norm(x);
  return stage.max_pool ? max_pool(x, *stage.max_pool) : x;
}

Tensor counts(const Scope& s, Tensor x, const ModelOptions& options) {
  for (const Stage& stage : kStages) x = pooled(stage, convolved(s, stage, x, options), options);
  const Parts parts(options);
  const FanInit init = parts.dense_init().value_or(FanInit::glorot_uniform);
  for (const std::string number : {"6", "7"}) {
    x = Dense{.features = 4096, .bias = !options.is_on("batch_norm"), .init = init}(s / ("fc" + number), x);
    x = parts.dropped(activated(s, number, x, options));
  }
  return relu(Dense{.features = options.classes, .init = init}(s / "fc8", x));
}

NamedTensors probed_features(const Scope& s, Tensor x, const ModelOptions& options) {
  NamedTensors features;
  for (const Stage& stage : kStages) {
    x = convolved(s, stage, x, options);
    const bool is_small = std::min(x.shape()[1], x.shape()[2]) < stage.probe_pool.size;
    features[std::string("conv") + stage.name] =
        is_small ? global_avg_pool(x) : avg_pool(x, stage.probe_pool);
    if (&stage != std::end(kStages) - 1) x = pooled(stage, x, options);
  }
  return features;
}

}  // namespace

ModelFamily alexnets() {
  const ModelOption batch_norm{.name = "batch_norm",
                               .usual = false,
                               .help = "Batch norm before each of AlexNet's hidden ReLUs",
                               .flag = "--enable-batch-norm,--enable_batch_norm"};
  const ModelOption response_norm{.name = "response_norm",
                                  .usual = false,
                                  .help = "Local response norm after AlexNet's conv1 and conv2",
                                  .flag = "--lrn-enabled,--lrn_enabled"};
  return family_of({{.forward = counts,
                     .default_classes = 128,
                     .default_image_size = 128,
                     .head = "fc8",
                     .name = "alexnet_counter",
                     .task = "counting",
                     .features = probed_features,
                     .layers_to_probe = {"conv1", "conv2", "conv3", "conv4", "conv5"},
                     .options = {conv_init_option(FanInit::glorot_uniform), dense_init_option(),
                                 drop_rate_option(), batch_norm, response_norm}}});
}

}  // namespace kiln::models
