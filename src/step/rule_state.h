#pragma once

#include <map>

#include "graph/graph.h"
#include "kiln/matrix_rule.h"

namespace kiln {

/// Scalars or a matrix that a rule keeps, on the host.
struct KeptValues {
  Shape shape;
  std::vector<float> values;
};

/// Where this rank's share of the rules' scalars and matrices lies in their region. It is all fp32.
class RuleStateLayout {
 public:
  /// The state of these names, one after another, as [names, ...shape]. It is given a place at first use.
  Tensor declare(Graph& graph, const std::vector<std::string>& names, const Shape& shape,
                 MatrixStep::Start start);

  int64_t size() const { return size_; }
  /// What the region holds at first: the `stored` values where there are any.
  std::vector<float> pack(const std::map<std::string, KeptValues>& stored) const;
  std::map<std::string, KeptValues> unpack(std::span<const float> region) const;

 private:
  struct Entry {
    Shape shape;
    MatrixStep::Start start;
    int64_t offset;
  };

  std::map<std::string, Entry> entries_;
  int64_t size_ = 0;
};

}  // namespace kiln
