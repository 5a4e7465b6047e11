// The differentiable operations. Images are NHWC. A shape that does not fit throws kiln::Error at the call.
#pragma once

#include <array>
#include <concepts>
#include <optional>
#include <vector>

#include "kiln/activations.h"
#include "kiln/geometry.h"
#include "kiln/tensor.h"

namespace kiln {

// Arithmetic. Shapes broadcast as in NumPy. A chain of these, of the functions below and of the activations
// computes in fp32, and is one launch forward. Backward it is one for each way that its inputs are broadcast.
// Given two types, an operand that is broadcast or made of parameters takes the type of one that is neither,
// so an fp32 vector does not widen an image. Otherwise the result is fp32.

Tensor operator+(Tensor a, Tensor b);
Tensor operator+(Tensor a, float b);
Tensor operator+(float a, Tensor b);
Tensor operator-(Tensor a, Tensor b);
Tensor operator-(Tensor a, float b);
Tensor operator-(float a, Tensor b);
Tensor operator*(Tensor a, Tensor b);
Tensor operator*(Tensor a, float b);
Tensor operator*(float a, Tensor b);
Tensor operator/(Tensor a, Tensor b);
Tensor operator/(Tensor a, float b);
Tensor operator/(float a, Tensor b);
Tensor operator-(Tensor x);

/// Equal operands share the gradient.
Tensor maximum(Tensor a, Tensor b);
Tensor maximum(Tensor a, float b);
Tensor maximum(float a, Tensor b);
Tensor minimum(Tensor a, Tensor b);
Tensor minimum(Tensor a, float b);
Tensor minimum(float a, Tensor b);
Tensor clamp(Tensor x, float low, float high);

Tensor pow(Tensor x, float exponent);
Tensor exp(Tensor x);
Tensor log(Tensor x);
Tensor sqrt(Tensor x);
Tensor rsqrt(Tensor x);
Tensor abs(Tensor x);
Tensor cast(Tensor x, DType dtype);
/// Casts to the run's precision, which its filters and matrices have. `normalize_images` does so itself.
Tensor in_precision(Tensor x);
/// `x`, as a constant for the gradient.
Tensor stop_gradient(Tensor x);

// Reductions, over some axes or over all. A negative axis counts from the end. With `keep`, the reduced axes
// stay, with an extent of 1. They add up in fp32, and a result with no axes left is fp32, as a loss must be.

Tensor sum(Tensor x, const std::vector<int>& axes, bool keep = false);
Tensor sum(Tensor x);
Tensor mean(Tensor x, const std::vector<int>& axes, bool keep = false);
Tensor mean(Tensor x);
/// Equal maxima share the gradient.
Tensor max(Tensor x, const std::vector<int>& axes, bool keep = false);
Tensor max(Tensor x);

/// In training, zeroes each element with probability `rate` and scales the others up to keep the mean.
Tensor dropout(Tensor x, float rate);
/// The same for whole samples. On a residual branch it is stochastic depth.
Tensor drop_path(Tensor x, float rate);

/// softmax(x / temperature) along the last axis.
Tensor softmax(Tensor x, float temperature = 1);
/// log(softmax(x)) along an axis, which stays finite where the softmax rounds to 0.
Tensor log_softmax(Tensor x, int axis = -1);
Tensor log_softmax(Tensor x, std::floating_point auto temperature) = delete;  ///< Divide `x` by it.

/// The same elements in the same order.
Tensor reshape(Tensor x, const Shape& shape);
/// Swaps the last two axes.
Tensor transpose(Tensor x);
/// Axis i of the result is axis `axes[i]` of `x`.
Tensor permute(Tensor x, const std::vector<int>& axes);
/// The places from `begin` up to `end` along an axis. A negative place counts from the end.
Tensor slice(Tensor x, int axis, int64_t begin, int64_t end);
/// Joins tensors that differ along `axis` alone. If their types differ, the result is fp32.
Tensor concat(const std::vector<Tensor>& parts, int axis);

/// Repeats each pixel `factor` times down and across.
Tensor upsample_nearest(Tensor x, int factor);

/// Takes the channels of `x` as one equal group for each expert, and adds the groups up with each sample's
/// own `shares`, which is [batch, experts].
Tensor mix_experts(Tensor x, Tensor shares);

/// Adds zero channels on either side; a negative count drops channels.
Tensor pad_channels(Tensor x, int before, int after);

/// Adds the fp32 vector `bias` along the last axis.
Tensor add_bias(Tensor x, Tensor bias);

/// Cross-correlates `x` with `filter`, which is [out, height, width, in / groups].
Tensor conv2d(Tensor x, Tensor filter, ConvGeometry geometry = {});

/// x * transpose(weight), for `x` [batch, ...] and `weight` [out, ...], both taken as matrices.
Tensor linear(Tensor x, Tensor weight);

/// The product of the matrices in the last two axes, as in NumPy: the axes before them broadcast, and a
/// vector is a row on the left and a column on the right. An fp32 operand is rounded to the type of the
/// other.
Tensor matmul(Tensor a, Tensor b);

/// One identity matrix, of the type of `x` and the size of its last two axes. In a chain it is never stored.
Tensor identity_like(Tensor x);

/// Gram and Schmidt's method on the rows of each fp32 matrix, which is no taller than it is wide: the
/// transpose of Q in the QR decomposition of its transpose. The rows must be independent, to a condition
/// number of 1e6; one of zeros stays so. It has no gradient.
Tensor orthonormal_rows(Tensor x);

/// All fp32, one value a channel.
struct BatchNormParameters {
  Tensor gamma, beta, running_mean, running_var;
};

/// Normalises with the batch's statistics in training, and with the running ones otherwise or when frozen.
Tensor batch_norm(Tensor x, const BatchNormParameters& parameters);

// In these three, gamma and beta are fp32, with one value a channel.

/// Normalises each pixel over its channels, and then scales and shifts it.
Tensor layer_norm(Tensor x, Tensor gamma, Tensor beta, float epsilon = 1e-5F);
/// Likewise each image over its pixels and a run of its channels. `groups` must divide the channels.
Tensor group_norm(Tensor x, int groups, Tensor gamma, Tensor beta, float epsilon = 1e-5F);
/// x * (1 + gamma * n / (mean(n) + epsilon)) + beta, where n is each channel's norm over the image's pixels.
Tensor global_response_norm(Tensor x, Tensor gamma, Tensor beta, float epsilon = 1e-6F);

/// AlexNet's. As there, `alpha` is not divided by the window.
struct ResponseNormOptions {
  int window = 5;
  float alpha = 1e-4F;
  float beta = 0.75F;
  float k = 2;
};

/// x / (k + alpha * the sum of x^2 over the `window` channels around each)^beta.
Tensor local_response_norm(Tensor x, const ResponseNormOptions& options = {});

struct PoolWindow {
  int size;
  int stride = size;
  int padding = 0;
  bool ceil_mode = false;  ///< Whether a last window may hang over the edge.
};

Tensor max_pool(Tensor x, PoolWindow window);
/// Padding does not count toward the mean.
Tensor avg_pool(Tensor x, PoolWindow window);
/// [batch, height, width, channels] to [batch, channels].
Tensor global_avg_pool(Tensor x);

/// fp32 scalars. Samples without a label add nothing to any of them.
struct ClassScores {
  Tensor loss;  ///< The sum of the samples' losses over the batch size.
  Tensor top1;  ///< How many samples were right.
  Tensor top5;
};

/// Softmax cross-entropy of `logits` [batch, classes] against `targets`, a ClassTarget for each sample.
ClassScores cross_entropy(Tensor logits, Tensor targets, float smoothing = 0);

struct ClassLoss {
  float smoothing = 0;
  /// A factor on the loss of each class's samples, or none. A mixed sample's is mixed likewise.
  std::vector<float> class_weights = {};

  /// Whether each logit goes through a sigmoid of its own, as in timm's BinaryCrossEntropy. The rest is for
  /// that.
  bool is_binary = false;
  std::optional<float> threshold = {};  ///< A target above it becomes 1, and any other 0.
  float positive_weight = 1;
  bool sums_classes = false;  ///< Otherwise a sample's loss is their mean.
};

/// Either cross-entropy, in the same one launch.
ClassScores class_loss(Tensor logits, Tensor targets, const ClassLoss& loss);

/// Means and deviations are on the scale from 0 to 1.
struct Normalization {
  enum class Per {
    channel,
    position,
    image,  ///< Each image's own mean and deviation, the latter at least 1 / sqrt(values) grey levels.
  };

  /// For Per::channel. One-channel images use the first entries.
  std::array<float, 3> mean{0.485F, 0.456F, 0.406F};
  std::array<float, 3> deviation{0.229F, 0.224F, 0.225F};
  Per per = Per::channel;
  /// For Per::position: [height, width, channels]. A deviation below one grey level is taken as one.
  std::vector<float> position_mean = {};
  std::vector<float> position_deviation = {};
};

/// uint8 images to the run's precision. `mixes`, if given, holds an ImageMix for each sample.
Tensor normalize_images(Tensor images, const Normalization& normalization, Tensor mixes = {});

}  // namespace kiln
