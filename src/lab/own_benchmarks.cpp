#include "lab/own_benchmarks.h"

#include <fmt/ranges.h>

#include <list>

#include "lab/op_run.h"

namespace kiln {
namespace lab {
namespace {

std::vector<Benchmark>& benchmarks() {
  static std::vector<Benchmark> all;
  return all;
}

std::vector<AxisValues> combinations(const std::map<std::string, std::vector<int>>& axes) {
  std::vector<AxisValues> all{{}};
  for (const auto& [name, values] : axes) {
    std::vector<AxisValues> wider;
    for (const AxisValues& so_far : all) {
      for (const int value : values) wider.emplace_back(so_far)[name] = value;
    }
    all = std::move(wider);
  }
  return all;
}

// Its bytes are the inputs and the result, which every variant must move. One that moves more is only slower.
Timeable as_one(const std::string& name, Rig& rig) {
  Work work{.written = static_cast<double>(rig.program().outputs[0].bytes)};
  for (const Span& input : rig.program().inputs) work.read += static_cast<double>(input.bytes);
  for (const Instruction& instruction : rig.program().instructions)
    work += {.flops = instruction.call.flops(), .done_flops = rig.device().flops_done(instruction.call)};
  return {name, kForward, work, [launches = rig.launches()] {
            for (const Launch& launch : launches) launch();
          }};
}

void run_variants(const Benchmark& benchmark, const RandomInputs& inputs, const AxisValues& at,
                  const Lab& lab, const TimeVariants& time) {
  const OpRun expected(lab.reference, DType::fp32, benchmark.formula, inputs);
  std::list<OpRun> runs;
  std::vector<Variant> variants;
  for (const Benchmark::Variant& own : benchmark.variants) {
    if (!lab.variants.contains(own.name)) continue;
    try {
      OpRun& run = runs.emplace_back(
          lab.device, inputs.precision, [&](const Tensors& given) { return own.op(given, at); }, inputs);
      variants.push_back(
          {own.name, {as_one(benchmark.name, run.rig())}, {"its formula"}, run.fault_beside(expected)});
    } catch (const Error& error) {
      variants.push_back({own.name, {{benchmark.name, kForward}}, {"its formula"}, error.what()});
    }
  }
  if (!variants.empty()) time(lab.device, variants);
}

}  // namespace

const std::vector<Benchmark>& registered_benchmarks() { return benchmarks(); }

std::vector<Case> benchmark_cases(const Benchmark& benchmark, const Device& device) {
  std::vector<Case> cases;
  for (const Shape& shape : benchmark.shapes) {
    for (const DType precision : benchmark.precisions) {
      device.require_precision(precision);
      const RandomInputs inputs{benchmark.inputs(shape), precision, benchmark.low, benchmark.high};
      for (const AxisValues& at : combinations(benchmark.axes)) {
        std::string place = fmt::format("{}", fmt::join(shape, "x"));
        for (const auto& [axis, value] : at) place += fmt::format(",{}={}", axis, value);
        cases.push_back({.label = {benchmark.name, place, precision},
                         .kernels = {benchmark.name},
                         .run =
                             [&benchmark, inputs, at](const Lab& lab, const TimeVariants& time) {
                               run_variants(benchmark, inputs, at, lab, time);
                             },
                         .is_timed = !device.is_emulated()});
      }
    }
  }
  return cases;
}

}  // namespace lab

void register_benchmark(Benchmark benchmark) {
  const std::string& name = benchmark.name;
  require(!name.empty() && std::ranges::count(lab::benchmarks(), name, &Benchmark::name) == 0,
          "a benchmark needs a name of its own, not '{}'", name);
  require(benchmark.formula && benchmark.inputs && !benchmark.variants.empty() && !benchmark.shapes.empty() &&
              !benchmark.precisions.empty(),
          "the benchmark {} needs a formula, a variant, a shape and a precision", name);
  for (const Benchmark::Variant& variant : benchmark.variants) {
    require(variant.op && !variant.name.empty() &&
                std::ranges::count(benchmark.variants, variant.name, &Benchmark::Variant::name) == 1,
            "each variant of {} needs an op, and a name of its own", name);
  }
  for (const auto& [axis, values] : benchmark.axes)
    require(!values.empty(), "the axis {} of {} has no values", axis, name);
  lab::benchmarks().push_back(std::move(benchmark));
}

}  // namespace kiln
