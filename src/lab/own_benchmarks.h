// The cases of the benchmarks that a program has registered.
#pragma once

#include "kiln/benchmark.h"
#include "lab/case.h"

namespace kiln::lab {

const std::vector<Benchmark>& registered_benchmarks();

/// One for each combination of its shapes, its precisions and its own axes. `benchmark` must outlive them.
std::vector<Case> benchmark_cases(const Benchmark& benchmark, const Device& device);

}  // namespace kiln::lab
