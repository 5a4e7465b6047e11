// The activations, as PyTorch defines them, kinks included. Each joins every fused kernel, on both back ends.
//
// To add one, write its functor, name it in the list, and give it a function, all in this file. A functor is
// an aggregate of no member or one float, with
//   kName                    the name of its function;
//   operator()(x)            its value, in which a NaN stays one, for the overflow check to find;
//   derivative(x)
//   derivative_at_result(y)  only if the result alone determines it, so that x need not be kept.
#pragma once

#include "kiln/any_of.h"
#include "kiln/host_device.h"
#include "kiln/math.h"
#include "kiln/tensor.h"

namespace kiln {
namespace activations {

/// A slope of 0 is ReLU, 1 is no activation, and leaky ReLU lies between.
struct Rectifier {
  static constexpr const char* kName = "leaky_relu";
  float slope = 1;

  // Multiplying, where a maximum would do for ReLU, lets a NaN through.
  KILN_HOST_DEVICE float operator()(float x) const { return x > 0 ? x : x * slope; }
  KILN_HOST_DEVICE float derivative(float x) const { return x > 0 ? 1 : slope; }
  KILN_HOST_DEVICE float derivative_at_result(float y) const { return derivative(y); }
};

struct Relu6 {
  static constexpr const char* kName = "relu6";
  KILN_HOST_DEVICE float operator()(float x) const { return x < 0 ? 0 : (x > 6 ? 6 : x); }
  KILN_HOST_DEVICE float derivative(float x) const { return x > 0 && x < 6 ? 1.0F : 0.0F; }
  KILN_HOST_DEVICE float derivative_at_result(float y) const { return derivative(y); }
};

struct Sigmoid {
  static constexpr const char* kName = "sigmoid";
  KILN_HOST_DEVICE float operator()(float x) const { return math::sigmoid(x); }
  KILN_HOST_DEVICE float derivative(float x) const { return derivative_at_result(math::sigmoid(x)); }
  KILN_HOST_DEVICE float derivative_at_result(float y) const { return y * (1 - y); }
};

struct Tanh {
  static constexpr const char* kName = "tanh";
  KILN_HOST_DEVICE float operator()(float x) const { return math::tanh(x); }
  KILN_HOST_DEVICE float derivative(float x) const { return derivative_at_result(math::tanh(x)); }
  KILN_HOST_DEVICE float derivative_at_result(float y) const { return 1 - y * y; }
};

/// ln(1 + e^x), which above 20 rounds to x.
struct Softplus {
  static constexpr const char* kName = "softplus";
  KILN_HOST_DEVICE float operator()(float x) const { return x > 20 ? x : math::log1p(math::exp(x)); }
  KILN_HOST_DEVICE float derivative(float x) const { return math::sigmoid(x); }
};

struct Silu {
  static constexpr const char* kName = "silu";
  KILN_HOST_DEVICE float operator()(float x) const { return x * math::quick_sigmoid(x); }
  KILN_HOST_DEVICE float derivative(float x) const {
    const float gate = math::quick_sigmoid(x);
    return gate * (1 + x * (1 - gate));
  }
};

/// x times the normal distribution function: the exact form, not the one with tanh.
struct Gelu {
  static constexpr const char* kName = "gelu";
  KILN_HOST_DEVICE static float bell(float x) { return math::quick_exp(-0.5F * x * x); }
  /// The tail beyond |x|, over the bell, is a polynomial in t to within 1e-8. So one exponential serves the
  /// value and the derivative.
  KILN_HOST_DEVICE static float distribution(float x) {
    const float t = math::quick_inverse(1 + 0.28F * fabsf(x));
    const float high = -0.237006279F + t * (0.389881576F - 0.105810021F * t);
    const float tail = bell(x) * t * (0.116521534F + t * (0.0674922308F + t * (0.26892095F + t * high)));
    return x < 0 ? tail : 1 - tail;
  }
  KILN_HOST_DEVICE static float density(float x) { return 0.39894228F * bell(x); }
  KILN_HOST_DEVICE float operator()(float x) const { return x * distribution(x); }
  KILN_HOST_DEVICE float derivative(float x) const { return distribution(x) + x * density(x); }
};

struct HardSigmoid {
  static constexpr const char* kName = "hard_sigmoid";
  KILN_HOST_DEVICE float operator()(float x) const { return Relu6{}(x + 3) * (1.0F / 6); }
  KILN_HOST_DEVICE float derivative(float x) const { return x > -3 && x < 3 ? 1.0F / 6 : 0.0F; }
};

struct HardSwish {
  static constexpr const char* kName = "hard_swish";
  KILN_HOST_DEVICE float operator()(float x) const { return x * math::saturate(x * (1.0F / 6) + 0.5F); }
  KILN_HOST_DEVICE float derivative(float x) const {
    return x <= -3 ? 0 : (x < 3 ? x * (1.0F / 3) + 0.5F : 1);
  }
};

/// x tanh(softplus(x)).
struct Mish {
  static constexpr const char* kName = "mish";
  /// With e = e^x, that tanh is n / (n + 2) for n = e (e + 2). Above 20 it rounds to 1.
  KILN_HOST_DEVICE static float gate(float x) {
    const float e = math::exp(x > 20 ? 20 : x);
    return e * (e + 2) * math::quick_inverse(e * (e + 2) + 2);
  }
  KILN_HOST_DEVICE float operator()(float x) const { return x * gate(x); }
  KILN_HOST_DEVICE float derivative(float x) const {
    const float t = gate(x);
    return t + x * (1 - t * t) * math::sigmoid(x);
  }
};

}  // namespace activations

/// Any activation. The default is none.
using Activation = AnyOf<activations::Rectifier, activations::Relu6, activations::Sigmoid, activations::Tanh,
                         activations::Softplus, activations::Silu, activations::Gelu,
                         activations::HardSigmoid, activations::HardSwish, activations::Mish>;

constexpr bool is_identity(Activation activation) { return activation == activations::Rectifier{1}; }
constexpr bool is_relu(Activation activation) { return activation == activations::Rectifier{0}; }

Tensor activate(Tensor x, Activation activation);

inline Tensor relu(Tensor x) { return activate(x, activations::Rectifier{0}); }
/// The slope is from 0 to 1.
inline Tensor leaky_relu(Tensor x, float slope) { return activate(x, activations::Rectifier{slope}); }
inline Tensor relu6(Tensor x) { return activate(x, activations::Relu6{}); }
inline Tensor sigmoid(Tensor x) { return activate(x, activations::Sigmoid{}); }
inline Tensor tanh(Tensor x) { return activate(x, activations::Tanh{}); }
inline Tensor softplus(Tensor x) { return activate(x, activations::Softplus{}); }
inline Tensor silu(Tensor x) { return activate(x, activations::Silu{}); }
inline Tensor gelu(Tensor x) { return activate(x, activations::Gelu{}); }
inline Tensor hard_sigmoid(Tensor x) { return activate(x, activations::HardSigmoid{}); }
inline Tensor hard_swish(Tensor x) { return activate(x, activations::HardSwish{}); }
inline Tensor mish(Tensor x) { return activate(x, activations::Mish{}); }

}  // namespace kiln
