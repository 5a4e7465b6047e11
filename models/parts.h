// What the families share.
#pragma once

#include "kiln/model.h"

namespace kiln::models {

// The options that several families have.
ModelOption conv_init_option(std::optional<FanInit> usual);
ModelOption dense_init_option();
ModelOption zero_init_last_option();
ModelOption drop_rate_option(double usual = 0);
ModelOption drop_path_option();

/// Those of a network with a classifier whose residual blocks each start as the shortcut alone.
inline std::vector<ModelOption> residual_options(FanInit filters = FanInit::he_in) {
  return {conv_init_option(filters), dense_init_option(), zero_init_last_option(), drop_rate_option(),
          drop_path_option()};
}

/// The nearest multiple of 8, or the next if that would lose more than a tenth.
int rounded_channels(double channels);

/// Makes layers that start as the options say.
class Parts {
 public:
  explicit Parts(const ModelOptions& options);

  const ModelOptions& options() const { return options_; }
  FanInit conv_init() const { return conv_init_; }
  /// Nothing if each dense layer is to start in its own way.
  std::optional<FanInit> dense_init() const;
  /// The first scale of the batch norm that ends a residual branch.
  float last_gamma() const { return options_.is_on("zero_init_last") ? 0 : 1; }
  Tensor dropped(Tensor x) const { return dropout(x, options_.number("drop_rate")); }
  /// The rate of drop path in a block that is `share` of the way through the network.
  float path_rate(double share) const {
    return static_cast<float>(options_.number("drop_path_rate") * share);
  }

  Tensor conv(const Scope& s, Tensor x, Conv layer) const;
  /// `conv<number>`, then `bn<number>`.
  Tensor numbered_conv_bn(const Scope& s, int number, Tensor x, Conv layer, float gamma = 1) const;
  /// `0`, then `1`, as in a PyTorch Sequential.
  Tensor listed_conv_bn(const Scope& s, Tensor x, Conv layer) const;
  /// `conv`, then `bn`, as in timm's ConvNormAct.
  Tensor conv_bn(const Scope& s, Tensor x, Conv layer, float gamma = 1) const;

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
  float path_rate = 0;
  // For a bottleneck.
  int inner_width = width;
  int groups = 1;
  bool excites = false;

  Tensor operator()(const Parts& parts, const Scope& s, Tensor x) const;
};

/// "layer" and 1 make "layer1".
inline std::string numbered(std::string_view name, int number) {
  return std::string(name) + std::to_string(number);
}

/// The number that makes up the rest of `name` after `prefix`.
std::optional<int> number_after(std::string_view prefix, std::string_view name);

}  // namespace kiln::models
