// Ops that move elements to other places.
#pragma once

#include "kernels/rearrange.h"
#include "ops/internal.h"

namespace kiln::ops {

struct Reshape {
  static constexpr const char* kName = "reshape";
  Tensor x, y;

  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }
  void gradient(Gradients& gradients) const { gradients.add(x, reshape(gradients.of(y), x.shape())); }
  void lower() const { lower_as_view(y, x); }
};

/// The places of `x` from `begin` along an axis. What lies outside x is zero, so a padding is a slice, and so
/// is a slice's gradient.
struct Slice {
  Tensor x, y;
  int axis;
  int64_t begin;

  bool pads_channels() const { return y.channels() > x.channels(); }

  std::string name() const { return pads_channels() ? "pad_channels" : "slice"; }
  std::string attributes() const { return fmt::format("axis {} from {}", axis, begin); }
  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }
  void gradient(Gradients& gradients) const;
  void lower() const;
};

struct Concat {
  static constexpr const char* kName = "concat";
  Tensors parts;
  Tensor y;
  int axis;

  std::string attributes() const { return fmt::format("axis {}", axis); }
  Tensors inputs() const { return parts; }
  Tensors outputs() const { return {y}; }
  void gradient(Gradients& gradients) const;
  void lower() const;
};

struct Permute {
  static constexpr const char* kName = "permute";
  Tensor x, y;
  std::vector<int> axes;

  /// Axes that are adjacent in both tensors, as one.
  struct AxisRun {
    int64_t extent;
    int64_t stride;  ///< In x.
  };

  /// In the order of y.
  std::vector<AxisRun> runs() const;

  std::string attributes() const;
  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }
  void gradient(Gradients& gradients) const;
  void lower() const;
};

struct Upsample {
  static constexpr const char* kName = "upsample";
  Tensor x, y;
  int factor;

  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }
  void gradient(Gradients& gradients) const;
  void lower() const { launch(); }
  Call<kernels::Upsample> launch() const;
};

}  // namespace kiln::ops
