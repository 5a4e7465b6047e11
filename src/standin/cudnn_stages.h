// The operations that a graph may have around its convolution. Each is computed from its descriptors alone,
// in the order given, whatever pattern they form.
#pragma once

#include <map>
#include <vector>

#include "standin/numbers.h"

namespace kiln::standin {

struct Tensor {
  int64_t uid;
  Layout layout;
  int64_t alignment;
  bool is_virtual = false;  ///< It has no place in the caller's memory.
};

/// By uid.
using Addresses = std::map<int64_t, void*>;

struct Stage {
  enum class Kind : uint8_t {
    add,
    subtract,
    multiply,
    relu,
    relu_gradient,   ///< Of x and dy.
    statistics,      ///< From x, the sums of x and of its square.
    norm_gradients,  ///< From x, dy, mean, 1 / deviation and scale, the gradients of the bias and the scale,
                     ///< and the a, b and c of dx = a * dy + b * x + c.
  };

  Kind kind;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;

  bool reduces() const { return kind == Kind::statistics || kind == Kind::norm_gradients; }
  void run(const Addresses& addresses) const;
};

}  // namespace kiln::standin
