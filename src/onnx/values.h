// The ONNX value of each tensor of a trace.
//
// kiln's images have their channels last, and ONNX's convolutions want them first. A tensor keeps the order
// that its op left it in, and is transposed only for an op that needs the other.
#pragma once

#include <set>

#include "graph/parameters.h"
#include "onnx/writer.h"

namespace kiln::onnx {

enum class Order {
  as_traced,
  channels_first,  ///< Axes 0, 3, 1 and 2 of four. A tensor with fewer gains ones in front, as in
                   ///< broadcasting.
};

/// Where a traced axis, or each extent of a traced shape, lies in that order.
int64_t axis_in(Order order, int64_t axis);
Shape shape_in(Order order, Shape shape);

class Values {
 public:
  /// `twin` is the same trace at another batch size. The extents in which they differ follow the batch.
  Values(Writer& writer, Graph& graph, Graph& twin, const ParameterLayout& layout,
         std::span<const float> weights);

  Writer& writer() { return writer_; }

  Name get(Tensor tensor, Order order);
  /// In whichever order has the elements as they lie in kiln, for a reshape.
  Name get_flat(Tensor tensor);
  /// The one that costs no transpose.
  Order order_of(Tensor tensor) const;
  void set(Tensor tensor, Name name, Order order);

  bool is_constant(Tensor tensor) const { return constants_.contains(tensor.id()); }
  /// Gives `tensor` the elements of a constant.
  void share_constant(Tensor tensor, Tensor source) { constants_[tensor.id()] = constants_.at(source.id()); }

  /// The extents of `tensor`, at whatever batch size the graph is run.
  Name shape_of(Tensor tensor, Order order);
  /// `value`, in the shape of `tensor`.
  Name reshaped(const Name& value, Tensor tensor, Order order);

 private:
  struct Constant {
    std::span<const float> elements;
    std::string parameter = {};  ///< Its name, if it is one.
  };

  Name constant_in(Tensor tensor, Order order);
  /// For each axis, its extent over the batch size if it follows that, and otherwise 0.
  Integers per_image(Tensor tensor, Order order);

  Writer& writer_;
  Graph& graph_;
  Graph& twin_;
  std::map<int, Constant> constants_;
  std::set<Name> parameters_written_;
  std::map<int, Order> orders_;
  std::map<std::pair<int, Order>, Name> names_;
};

}  // namespace kiln::onnx
