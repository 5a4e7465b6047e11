#include "kiln/layers.h"

#include <cmath>

#include "ops/conv_shape.h"
#include "ops/internal.h"

namespace kiln {

Init init_for(FanInit scheme, const Shape& shape, int groups) {
  const auto count = static_cast<double>(elements(shape));
  const double fan_in = count / static_cast<double>(shape.front());
  const double fan_out = count / static_cast<double>(shape.back() * groups);
  switch (scheme) {
    case FanInit::he_in:
      return Init::normal(std::sqrt(2 / fan_in));
    case FanInit::he_out:
      return Init::normal(std::sqrt(2 / fan_out));
    case FanInit::lecun:
      return Init::normal(std::sqrt(1 / fan_in));
    case FanInit::glorot_normal:
      return Init::normal(std::sqrt(2 / (fan_in + fan_out)));
    case FanInit::uniform_in:
      return Init::uniform(std::sqrt(1 / fan_in));
    case FanInit::uniform_out:
      return Init::uniform(std::sqrt(1 / fan_out));
    case FanInit::glorot_uniform:
      break;
  }
  return Init::uniform(std::sqrt(6 / (fan_in + fan_out)));
}

namespace {

template <class Layer>
Tensor weight_of(const Layer& layer, const Scope& scope, const Shape& shape, int groups = 1) {
  const Init init = layer.deviation ? Init::normal(*layer.deviation) : init_for(layer.init, shape, groups);
  return scope.parameter("weight", shape, Role::weight, init);
}

void enter(const char* layer, const Scope& scope, Tensor x, size_t least_rank) {
  scope.enter();
  check_floating(layer, x);
  x.graph().check(x.shape().size() >= least_rank, "{} takes [batch, ..., channels], not {}", layer,
                  to_string(x.shape()));
}

Tensor vector_of(const Scope& scope, const char* name, Tensor x, float first_value) {
  return scope.parameter(name, {x.channels()}, Role::affine, Init::constant(first_value));
}

Tensor with_bias(const Scope& scope, Tensor y) { return add_bias(y, vector_of(scope, "bias", y, 0)); }

// In the order that PyTorch declares them.
std::pair<Tensor, Tensor> weight_and_bias(const Scope& scope, Tensor x, float first_weight = 1) {
  return {vector_of(scope, "weight", x, first_weight), vector_of(scope, "bias", x, 0)};
}

}  // namespace

Tensor Conv::operator()(const Scope& scope, Tensor x) const {
  scope.enter();
  check_image("Conv", x);
  x.graph().check(channels > 0 && kernel.height > 0 && kernel.width > 0,
                  "a Conv's channels and kernel must be positive, not {} and {}", channels,
                  to_string(kernel));
  const std::string objection = groups_objection(x.channels(), channels, groups);
  x.graph().check(objection.empty(), "{}", objection);
  const Shape shape{channels, kernel.height, kernel.width, x.channels() / groups};
  const Padding zeros = padding == kHalfKernel ? half_kernel(kernel, dilation) : padding;
  x.graph().check(!as_matrix || kernel == 1, "only a 1x1 Conv can be as_matrix, and this one is {}",
                  to_string(kernel));
  const Tensor weight = weight_of(*this, scope, as_matrix ? Shape{shape[0], shape[3]} : shape, groups);
  const Tensor y = conv2d(x, as_matrix ? reshape(weight, shape) : weight, {stride, zeros, groups, dilation});
  return bias ? with_bias(scope, y) : y;
}

Tensor BatchNorm::operator()(const Scope& layer, Tensor x) const {
  enter("BatchNorm", layer, x, 2);
  const int split = x.graph().options().batch_norm_split;
  const Scope scope = split > 0 ? layer / "aux_bn" / (split - 1) : layer;
  const Shape shape{x.channels()};
  return batch_norm(
      x, {.gamma = scope.parameter("weight", shape, Role::affine, Init::constant(gamma_init)),
          .beta = scope.parameter("bias", shape, Role::affine, Init::constant(0)),
          .running_mean = scope.parameter("running_mean", shape, Role::statistic, Init::constant(0)),
          .running_var = scope.parameter("running_var", shape, Role::statistic, Init::constant(1))});
}

Tensor Dense::operator()(const Scope& scope, Tensor x) const {
  enter("Dense", scope, x, 1);
  const int64_t inputs = elements(x.shape()) / x.shape()[0];
  const Shape shape = as_filter ? Shape{features, 1, 1, inputs} : Shape{features, inputs};
  const Tensor weight = weight_of(*this, scope, shape);
  if (x.shape().size() == 4) x.graph().find_parameter(weight)->spec.pixels = x.shape()[1] * x.shape()[2];
  const Tensor y = linear(x, weight);
  return bias ? with_bias(scope, y) : y;
}

Tensor LayerNorm::operator()(const Scope& scope, Tensor x) const {
  enter("LayerNorm", scope, x, 2);
  const auto [gamma, beta] = weight_and_bias(scope, x);
  return layer_norm(x, gamma, beta, epsilon);
}

Tensor GroupNorm::operator()(const Scope& scope, Tensor x) const {
  enter("GroupNorm", scope, x, 2);
  const auto [gamma, beta] = weight_and_bias(scope, x);
  return group_norm(x, groups, gamma, beta, epsilon);
}

Tensor GlobalResponseNorm::operator()(const Scope& scope, Tensor x) const {
  enter("GlobalResponseNorm", scope, x, 2);
  const auto [gamma, beta] = weight_and_bias(scope, x, 0);
  return global_response_norm(x, gamma, beta, epsilon);
}

Tensor LayerScale::operator()(const Scope& scope, Tensor x) const {
  enter("LayerScale", scope, x, 2);
  return x * vector_of(scope, "gamma", x, gamma_init);
}

Tensor SqueezeExcite::operator()(const Scope& scope, Tensor x) const {
  scope.enter();
  check_image("SqueezeExcite", x);
  x.graph().check(reduced > 0, "a SqueezeExcite cannot reduce to {} channels", reduced);
  // As products and sums of the algebra, these take the fewest launches, and no padding to a multiple of 8.
  const auto layer = [&](const Scope& own, Tensor in, int features, Activation f) {
    const Dense dense{.features = features, .bias = false, .init = init, .as_filter = true};
    const Tensor y = reshape(dense(own, in), {x.shape()[0], 1, 1, features});
    return activate(y + vector_of(own, "bias", y, 0), f);
  };
  const Tensor squeezed = layer(scope / reduce_name, mean(x, {1, 2}, true), reduced, activation);
  const Tensor gates = layer(scope / expand_name, squeezed, x.channels(), gate);
  scope.enter();
  return x * gates;
}

}  // namespace kiln
