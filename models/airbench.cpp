// The network of the CIFAR-10 speedrun (Jordan, "94% on CIFAR-10 in 3.29 Seconds on a Single GPU", 2024), as
// airbench94_muon has it. recipes/airbench.toml trains it.
#include "models/families.h"

namespace kiln::models {
namespace {

// Uniform, as PyTorch starts a convolution.
double usual_bound(int inputs) { return 1 / std::sqrt(inputs); }

Tensor whiten(const Scope& s, Tensor x) {
  const int patch = 2 * 2 * x.channels();
  const Tensor filter =
      s.parameter("weight", {2 * patch, 2, 2, x.channels()}, Role::weight, Init::whitening(5e-4));
  const Tensor bias = s.parameter("bias", {2 * patch}, Role::affine, Init::uniform(usual_bound(patch)));
  return add_bias(conv2d(x, stop_gradient(filter)), bias);
}

Tensor conv_from_identity(const Scope& s, Tensor x, int channels) {
  const Init init = Init::identity(usual_bound(3 * 3 * x.channels()));
  return conv2d(x, s.parameter("weight", {channels, 3, 3, x.channels()}, Role::weight, init), {.padding = 1});
}

Tensor norm_with_fixed_scale(const Scope& s, Tensor x) {
  const auto vector = [&](const char* name, Role role, double value) {
    return s.parameter(name, {x.channels()}, role, Init::constant(value));
  };
  return batch_norm(x, {.gamma = stop_gradient(vector("weight", Role::affine, 1)),
                        .beta = vector("bias", Role::affine, 0),
                        .running_mean = vector("running_mean", Role::statistic, 0),
                        .running_var = vector("running_var", Role::statistic, 1)});
}

Tensor airbench(const Scope& s, Tensor x, const ModelOptions& options) {
  x = gelu(whiten(s / "whiten", x));
  for (int index = 0; const int width : {64, 256, 256}) {
    const Scope group = s / "groups" / index++;
    x = max_pool(conv_from_identity(group / "conv1", x, width), {2});
    x = gelu(norm_with_fixed_scale(group / "bn1", x));
    x = conv_from_identity(group / "conv2", x, width);
    x = gelu(norm_with_fixed_scale(group / "bn2", x));
  }
  const Tensor head = (s / "fc").parameter("weight", {options.classes, x.channels()}, Role::weight,
                                           Init::uniform(std::sqrt(3)));
  return linear(max(x, {1, 2}), head) / static_cast<float>(x.channels());
}

}  // namespace

ModelFamily airbenches() {
  return family_of(
      {{.forward = airbench, .default_classes = 10, .default_image_size = 32, .name = "airbench"}});
}

}  // namespace kiln::models
