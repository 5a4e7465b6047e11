#pragma once

#include <string>
#include <string_view>

#include "kiln/tensor.h"

namespace kiln {

enum class Role {
  statistic,  ///< A running statistic: follows what training observes, and has no gradient.
  affine,     ///< A bias, or a normalisation's scale or shift: fp32, and not decayed by default.
  weight,     ///< A filter or a matrix: seen by ops in the run's precision, and decayed.
};

/// How a parameter's first value is drawn.
struct Init {
  enum class Kind { constant, normal, uniform, identity, whitening };
  Kind kind = Kind::constant;
  double scale = 0;

  static Init constant(double value) { return {Kind::constant, value}; }
  static Init normal(double deviation) { return {Kind::normal, deviation}; }
  static Init uniform(double bound) { return {Kind::uniform, bound}; }
  /// For a filter: its first outputs, as many as it has inputs, copy those. The others are uniform.
  static Init identity(double bound) { return {Kind::identity, bound}; }
  /// For a filter on the normalised image. `kiln train` sets it to the eigenvectors of the training images'
  /// patches, each over the root of its variance plus `epsilon`, and then to their negatives. Elsewhere it is
  /// random.
  static Init whitening(double epsilon) { return {Kind::whitening, epsilon}; }
};

/// A place in a model's tree of names. A module is any function of a Scope and some tensors: it asks its
/// scope for parameters, and calling it twice with one scope shares them.
class Scope {
 public:
  explicit Scope(Graph& graph, std::string path = "") : graph_(&graph), path_(std::move(path)) {}

  /// `scope / "layer1" / 0` is "layer1.0".
  Scope operator/(std::string_view name) const;
  Scope operator/(int index) const { return *this / std::to_string(index); }

  /// The parameter `<path>.<name>`, declared on first use. Filters are [out, height, width, in].
  Tensor parameter(std::string_view name, const Shape& shape, Role role, Init init) const;

  /// Makes this the layer that errors and profiles name for the ops that follow.
  void enter() const;

  bool training() const;

  /// Gives batch norms this epsilon, unless one has been chosen. `find_model`'s models do so themselves. A
  /// registered model that wraps one of those should copy its `bn_epsilon`.
  void offer_bn_epsilon(float epsilon) const;

 private:
  Graph* graph_;
  std::string path_;
};

}  // namespace kiln
