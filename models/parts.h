// What the families share.
#pragma once

#include "kiln/model.h"

namespace kiln::models {

/// Makes layers that start as the options say, or else as the model usually does.
class Parts {
 public:
  Parts(const ModelOptions& options, FanInit usual_conv_init)
      : options_(options), conv_init_(options.conv_init.value_or(usual_conv_init)) {}

  const ModelOptions& options() const { return options_; }
  FanInit conv_init() const { return conv_init_; }

  Tensor conv(const Scope& s, Tensor x, Conv layer) const;
  /// `conv<number>`, then `bn<number>`.
  Tensor numbered_conv_bn(const Scope& s, int number, Tensor x, Conv layer, float gamma = 1) const;
  /// `0`, then `1`, as in a PyTorch Sequential.
  Tensor listed_conv_bn(const Scope& s, Tensor x, Conv layer) const;
  /// The layer that gives the logits. `usual` supplies all but the number of features.
  Tensor classifier(const Scope& s, Tensor features, Dense usual) const;
  /// Global average pool, dropout and the classifier.
  Tensor pooled_classifier(const Scope& s, Tensor x, Dense usual) const;

 private:
  ModelOptions options_;
  FanInit conv_init_;
};

/// The block of ResNet v1.5, whose stride sits on the 3x3 convolution.
struct ResidualBlock {
  bool bottleneck;
  int width;
  int stride = 1;
  float last_gamma = 1;
  bool pooled_shortcut = false;  ///< The d variant's, which does not skip three pixels in four.

  Tensor operator()(const Parts& parts, const Scope& s, Tensor x) const;
};

/// "layer" and 1 make "layer1".
inline std::string numbered(std::string_view name, int number) {
  return std::string(name) + std::to_string(number);
}

/// The number that makes up the rest of `name` after `prefix`.
std::optional<int> number_after(std::string_view prefix, std::string_view name);

/// The family of exactly these models, which have their names set.
ModelFamily family_of(std::vector<Model> members);

}  // namespace kiln::models
