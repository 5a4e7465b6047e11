// The network that MobileNets and EfficientNets are each a table for: a stem, stages of inverted residual
// blocks, and a head. Tensors have timm's names.
#pragma once

#include "models/parts.h"

namespace kiln::models {

/// A row of such a table: so many blocks, of which the first has the stride.
struct Inverted {
  enum Kind {
    plain,      ///< One convolution, with no shortcut.
    skipped,    ///< The same, with one.
    separable,  ///< A depthwise convolution, and a 1x1.
    expanded,   ///< The papers' MBConv: a 1x1 that widens, and then those two.
    fused,      ///< Fused-MBConv: a full convolution that widens, and a 1x1.
    universal,  ///< MobileNetV4's: MBConv, with a depthwise convolution first, in the middle, both or
                ///< neither.
  };

  Kind kind;
  int repeats;
  int kernel;
  int stride;
  double expansion;
  int channels;
  bool excites = false;
  std::optional<Activation> activation = {};  ///< If it is not the network's.
  int first_kernel = 0;                       ///< Of a universal block. For either kernel, 0 is none.
};

struct InvertedNet {
  enum class Version {
    v2,  ///< The head widens, and then pools. Squeeze-excite is a quarter as wide as the block's input.
    v3,  ///< The head pools first. Squeeze-excite is a quarter as wide as what it gates, and its gate is
         ///< hard.
    v4,  ///< Likewise, and the head has a batch norm.
  };

  Version version;
  Activation activation;
  int stem_channels;
  std::vector<std::vector<Inverted>> stages;
  int head_channels;
  bool pads_as_tensorflow = false;

  Tensor operator()(const Scope& s, Tensor x, const ModelOptions& options) const;

  /// With channels and repeats times these factors. The head keeps at least its width.
  InvertedNet scaled(double width, double depth = 1) const;

  Model named(std::string name, int image_size = 224, double crop_pct = 0.875) const;
};

}  // namespace kiln::models
