// The classic rules; kiln/rules/ has the newer ones. Formulas and the members' values are those of
// torch.optim, or else of timm. `--opt` gives both RMSprops an alpha and a momentum of 0.9, as timm's
// train.py does.
#pragma once

#include "kiln/rule.h"

namespace kiln {

/// SGD without momentum, and so without state.
struct GradientDescent {
  struct State {};

  KILN_HOST_DEVICE void operator()(float& weight, State& /*state*/, float gradient, StepScalars step) const {
    weight -= step.lr * (gradient + step.weight_decay * weight);
  }
};

/// The two moving averages of Adam and LAMB.
struct AdamMoments {
  float mean;
  float square;

  /// Takes in a gradient, and returns the direction that follows.
  KILN_HOST_DEVICE float advance(float gradient, float beta1, float beta2, float eps, StepScalars step) {
    mean = beta1 * mean + (1 - beta1) * gradient;
    square = beta2 * square + (1 - beta2) * gradient * gradient;
    // As reciprocals these are the same for every element, which leaves one division to each.
    const float mean_scale = 1 / step.bias_correction(beta1);
    const float square_scale = 1 / step.bias_correction(beta2);
    return mean * mean_scale / (sqrtf(square * square_scale) + eps);
  }
};

/// Kingma and Ba, 2015; with decoupled weight decay it is AdamW (Loshchilov and Hutter, 2019).
struct Adam {
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eps = 1e-8F;
  bool decoupled = false;

  using State = AdamMoments;

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient, StepScalars step) const {
    gradient += (decoupled ? 0 : step.weight_decay) * weight;
    const float decay = (decoupled ? step.weight_decay : 0) * weight;
    weight -= step.lr * (state.advance(gradient, beta1, beta2, eps, step) + decay);
  }
};

struct RmsProp {
  float alpha = 0.99F;
  float eps = 1e-8F;
  float momentum = 0;

  struct State {
    float square;
    float velocity;
  };

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient, StepScalars step) const {
    gradient += step.weight_decay * weight;
    state.square = alpha * state.square + (1 - alpha) * gradient * gradient;
    state.velocity = momentum * state.velocity + gradient / (sqrtf(state.square) + eps);
    weight -= step.lr * state.velocity;
  }
};

/// RMSprop as TensorFlow 1 has it: the square starts at 1, eps is under the root, and the velocity holds
/// the learning rate.
struct RmsPropTf {
  float alpha = 0.9F;
  float eps = 1e-10F;
  float momentum = 0;

  using State = RmsProp::State;

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient, StepScalars step) const {
    gradient += step.weight_decay * weight;
    const float start = step.count == 1 ? 1 : 0;
    state.square = alpha * (state.square + start) + (1 - alpha) * gradient * gradient;
    state.velocity = momentum * state.velocity + step.lr * gradient / sqrtf(state.square + eps);
    weight -= state.velocity;
  }
};

/// Zeiler, 2012.
struct Adadelta {
  float rho = 0.9F;
  float eps = 1e-6F;

  struct State {
    float gradient_square;
    float delta_square;
  };

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient, StepScalars step) const {
    gradient += step.weight_decay * weight;
    state.gradient_square = rho * state.gradient_square + (1 - rho) * gradient * gradient;
    const float delta = gradient * sqrtf((state.delta_square + eps) / (state.gradient_square + eps));
    state.delta_square = rho * state.delta_square + (1 - rho) * delta * delta;
    weight -= step.lr * delta;
  }
};

/// Chen et al., 2023: a step of fixed size against the smoothed gradient's sign, with decoupled decay.
struct Lion {
  float beta1 = 0.9F;   ///< Smooths the step.
  float beta2 = 0.99F;  ///< Smooths what is kept.

  struct State {
    float mean;
  };

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient, StepScalars step) const {
    const float smoothed = beta1 * state.mean + (1 - beta1) * gradient;
    const float sign = smoothed == 0 ? 0 : copysignf(1, smoothed);
    weight -= step.lr * (sign + step.weight_decay * weight);
    state.mean = beta2 * state.mean + (1 - beta2) * gradient;
  }
};

/// You et al., 2017: momentum, with each decayed tensor's gradient scaled to the size of its weights.
struct Lars {
  float momentum = 0.9F;
  float trust_coeff = 0.001F;
  float eps = 1e-8F;

  using State = Sgd::State;

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient, StepScalars step,
                                   TensorNorms norms) const {
    const bool adapts = step.weight_decay != 0 && norms.weight > 0 && norms.gradient > 0;
    const float trust =
        adapts ? trust_coeff * norms.weight / (norms.gradient + step.weight_decay * norms.weight + eps) : 1;
    state.velocity = momentum * state.velocity + trust * (gradient + step.weight_decay * weight);
    weight -= step.lr * state.velocity;
  }
};

/// You et al., 2020: AdamW, with each decayed tensor's step scaled to the size of its weights.
struct Lamb {
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eps = 1e-6F;

  using State = AdamMoments;

  KILN_HOST_DEVICE float direction(float weight, State& state, float gradient, StepScalars step) const {
    return state.advance(gradient, beta1, beta2, eps, step) + step.weight_decay * weight;
  }

  KILN_HOST_DEVICE void operator()(float& weight, State& state, float gradient, StepScalars step,
                                   TensorNorms norms) const {
    const bool adapts = step.weight_decay != 0 && norms.weight > 0 && norms.direction > 0;
    const float trust = adapts ? norms.weight / norms.direction : 1;
    weight -= step.lr * trust * direction(weight, state, gradient, step);
  }
};

}  // namespace kiln
