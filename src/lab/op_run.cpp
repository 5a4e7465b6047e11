#include "lab/op_run.h"

#include <cmath>

#include "passes/pipeline.h"

namespace kiln::lab {

OpRun::OpRun(Device& device, DType dtype, const Op& op, const RandomInputs& inputs) : dtype_(dtype) {
  Graph graph({.precision = dtype, .target = device.target()});
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.shapes.size());
  for (const Shape& shape : inputs.shapes) tensors.push_back(graph.input({dtype, shape}));
  const Tensor result = op(tensors);
  require(result && graph.ops().producer(result) != nullptr, "the op computes no tensor");
  graph.output(result);
  shape_ = result.shape();
  rig_ = std::make_unique<harness::Rig>(device, kiln::compile(graph, {}));
  const Program& program = rig_->program();
  for (size_t i = 0; i < tensors.size(); ++i)
    (*rig_)[{program.inputs[i], dtype}].fill_random(inputs.low, inputs.high, i, inputs.precision);
  rig_->run();
  result_ = (*rig_)[{program.outputs[0], result.dtype()}].read();
}

double OpRun::error_from(const OpRun& expected) const {
  return harness::relative_error(result_, expected.result_);
}

std::string OpRun::fault_beside(const OpRun& expected) const {
  if (shape_ != expected.shape_)
    return fmt::format("its result is {}, and the formula's {}", to_string(shape_),
                       to_string(expected.shape_));
  if (error_from(expected) <= std::max(2 * harness::tolerance_for(dtype_), 2e-4)) return "";
  const auto gap = [&](size_t i) {
    return std::isnan(result_[i] - expected.result_[i]) ? INFINITY
                                                        : std::abs(result_[i] - expected.result_[i]);
  };
  size_t worst = 0;
  for (size_t i = 0; i < result_.size(); ++i) worst = gap(i) > gap(worst) ? i : worst;
  return fmt::format(
      "element {} is {}, and the formula gives {:.6g}", worst,
      std::isnan(result_[worst]) ? "NaN or was never written" : fmt::format("{:.6g}", result_[worst]),
      expected.result_[worst]);
}

}  // namespace kiln::lab
