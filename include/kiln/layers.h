// Modules that own parameters, under PyTorch's names: weight, bias, running_mean, running_var.
// Input channels come from the tensor.
#pragma once

#include <limits>
#include <optional>

#include "kiln/ops.h"
#include "kiln/scope.h"

namespace kiln {

/// Schemes that scale a first weight by the layer's fan-in or fan-out. The last two are within 1 / sqrt(fan).
enum class FanInit { he_in, he_out, lecun, glorot_normal, glorot_uniform, uniform_in, uniform_out };

/// The scheme's distribution for a weight that is [out, ..., in / groups]. An input reaches only the outputs
/// of its own group, so only those count toward the fan-out.
Init init_for(FanInit scheme, const Shape& shape, int groups = 1);

/// `Conv{.channels = 64, .kernel = {1, 7}, .stride = 2}`. With as many groups as input channels, it is
/// depthwise.
struct Conv {
  /// Half of the dilated kernel on each side, so that an odd kernel at stride 1 keeps the image's size.
  static constexpr Padding kHalfKernel = std::numeric_limits<int>::min();

  int channels;
  PerAxis kernel = 1;
  PerAxis stride = 1;
  Padding padding = kHalfKernel;
  bool bias = false;
  FanInit init = FanInit::he_in;
  std::optional<double> deviation = {};  ///< Draws from this normal in place of `init`.
  int groups = 1;
  PerAxis dilation = 1;
  bool as_matrix = false;  ///< Shapes a 1x1 convolution's weight as a Linear's, as some checkpoints have it.

  Tensor operator()(const Scope& scope, Tensor x) const;
};

struct BatchNorm {
  float gamma_init = 1;

  Tensor operator()(const Scope& scope, Tensor x) const;
};

/// Flattens all but the first axis. Given a feature map, its weight is saved as PyTorch's Linear has it after
/// `flatten(1)`.
struct Dense {
  int features;
  bool bias = true;
  FanInit init = FanInit::glorot_uniform;
  std::optional<double> deviation = {};  ///< Draws from this normal in place of `init`.
  bool as_filter = false;  ///< Shapes the weight as a 1x1 convolution's, as some checkpoints have it.

  Tensor operator()(const Scope& scope, Tensor x) const;
};

/// Over the last axis, so on an image it is timm's LayerNorm2d.
struct LayerNorm {
  float epsilon = 1e-5F;

  Tensor operator()(const Scope& scope, Tensor x) const;
};

struct GroupNorm {
  int groups;
  float epsilon = 1e-5F;

  Tensor operator()(const Scope& scope, Tensor x) const;
};

/// ConvNeXt V2's. It starts as the identity.
struct GlobalResponseNorm {
  float epsilon = 1e-6F;

  Tensor operator()(const Scope& scope, Tensor x) const;
};

/// A trained factor for each channel, which is named `gamma`.
struct LayerScale {
  float gamma_init = 1e-6F;

  Tensor operator()(const Scope& scope, Tensor x) const;
};

/// x * gate(expand(activation(reduce(the mean of each image)))), through two 1x1 convolutions with biases.
struct SqueezeExcite {
  int reduced;
  Activation activation = activations::Rectifier{0};
  Activation gate = activations::Sigmoid{};
  FanInit init = FanInit::he_out;
  std::string reduce_name = "fc1";
  std::string expand_name = "fc2";

  Tensor operator()(const Scope& scope, Tensor x) const;
};

}  // namespace kiln
