#pragma once

#include <span>

#include "graph/graph.h"

namespace kiln {

struct Parameter : ParameterSpec {
  int64_t offset;  ///< In elements, in every flat buffer.

  int64_t count() const { return elements(shape); }
};

/// Where each parameter of a model lies in the flat buffers:
///
///   | report | statistics | affine parameters | weights, in the order that forward uses them |
///
/// Backward fills the gradient buffer from the right, so a bucket is a slice of it. The step's scalar
/// results and batch statistics take the first two parts, and ride in the last bucket.
class ParameterLayout {
 public:
  static constexpr int64_t kReportSlots = 64;

  explicit ParameterLayout(Graph& traced);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const Parameter& at(const std::string& name) const;

  /// Elements in a flat buffer, padding included.
  int64_t size() const { return size_; }
  /// Where the parameters of a role begin.
  int64_t begin(Role role) const;
  /// The figure that papers quote: no statistics and no padding.
  int64_t trainable_count() const;

  /// First values. Each depends on the seed and the parameter's name alone.
  std::vector<float> initial_values(uint64_t seed) const;

  /// Gives the parameters of a trace their homes: the master weights, or the 16-bit copy.
  void bind(Graph& graph) const;

 private:
  std::vector<Parameter> parameters_;
  int64_t size_ = kReportSlots;
};

}  // namespace kiln
