// Several ways to compute one thing, which `kiln bench kernels --benchmark NAME` checks and times side by
// side.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

/// One value for each of a benchmark's own axes, by its name.
using AxisValues = std::map<std::string, int>;

struct Benchmark {
  struct Variant {
    std::string name;
    /// Records the work, in any ops, custom ones included.
    std::function<Tensor(const std::vector<Tensor>& inputs, const AxisValues& at)> op;
  };

  std::string name;
  /// What every variant must compute. It runs on the CPU in fp32, where a custom op is its own formula.
  std::function<Tensor(const std::vector<Tensor>& inputs)> formula;
  /// The others' times are given as multiples of the first's.
  std::vector<Variant> variants;

  // Every combination of these is run. `--shape`, `--precision` and `--axis` replace them.
  std::vector<Shape> shapes;
  std::vector<DType> precisions = {DType::fp32};
  std::map<std::string, std::vector<int>> axes = {};

  /// The inputs' shapes at one of `shapes`. They hold uniform draws from `low` to `high`.
  std::function<std::vector<Shape>(const Shape&)> inputs = [](const Shape& shape) {
    return std::vector<Shape>{shape};
  };
  double low = -1;
  double high = 1;
};

/// Call it before run_command_line. Throws if a name is taken or a part is missing.
void register_benchmark(Benchmark benchmark);

}  // namespace kiln
