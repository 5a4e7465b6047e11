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

struct PadChannels {
  static constexpr const char* kName = "pad_channels";
  Tensor x, y;
  int before;

  std::string attributes() const { return fmt::format("{} before", before); }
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
