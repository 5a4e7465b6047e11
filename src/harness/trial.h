#pragma once

#include <span>

#include "harness/numbers.h"
#include "kiln/random.h"
#include "passes/pipeline.h"
#include "reference/ops.h"

namespace kiln::harness {

/// Normal draws that `dtype` holds exactly, so that kiln and the oracle start from the same numbers.
Values random_values(Random& random, int64_t count, DType dtype, double mean = 0, double deviation = 1);
/// An oracle array of variables on the current tape.
reference::Array variables(const Shape& shape, const Values& values);
Values values_of(const std::vector<reference::Real>& reals);
Values gradient_of(const reference::Array& array, const std::vector<double>& tape_gradients);

/// A graph that is fed from host vectors and run once.
class Trial {
 public:
  Trial(Device& device, DType precision, bool training);

  Graph& graph() { return graph_; }
  Tensor feed(const Shape& shape, const Values& values, DType dtype);

  template <class Item>
  Tensor feed_bytes(TensorType type, const std::vector<Item>& items) {
    const auto bytes = std::as_bytes(std::span(items));
    inputs_.emplace_back(bytes.begin(), bytes.end());
    return graph_.input(std::move(type));
  }

  /// A record that the host does not check, as it does those that are fed.
  template <class Record>
  Tensor constant(const Record& record) {
    return graph_.constant(records<Record>(1), std::as_bytes(std::span(&record, 1)));
  }

  /// The gradient of `result` is `seed`. Those of the `sources` are wanted.
  struct Backward {
    Tensor result, seed;
    Tensors sources;
  };

  std::vector<Values> run(const Tensors& results, const CompileOptions& options = {.poison = true},
                          Purpose::Kind kind = Purpose::Kind::check);
  /// The results, and then the gradients.
  std::vector<Values> run_with_gradients(const Tensors& results, const Backward& backward,
                                         const CompileOptions& options = {.poison = true});

 private:
  void read_back(Tensor result);
  std::vector<Values> compile_and_run(const CompileOptions& options, const Purpose& purpose);

  Device& device_;
  Graph graph_;
  std::vector<std::vector<std::byte>> inputs_;
};

}  // namespace kiln::harness
