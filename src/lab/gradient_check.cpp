#include "kiln/gradient_check.h"

#include <cmath>

#include "lab/differences.h"
#include "step/devices.h"

namespace kiln {

GradientCheck check_gradient(const std::function<Tensor(const std::vector<Tensor>&)>& op,
                             const std::vector<Shape>& shapes, const GradientCheckOptions& options) {
  require(!shapes.empty(), "check_gradient needs the shape of at least one input");
  require(options.samples > 0 && options.low < options.high,
          "check_gradient needs samples > 0 and low < high");
  Cluster alone;
  const std::unique_ptr<Device> device =
      open_device(options.device, {.tf32 = false, .deterministic = true}, alone);
  const auto trace = [&](Graph& graph) {
    std::vector<Tensor> inputs(shapes.size());
    for (size_t i = 0; i < shapes.size(); ++i) inputs[i] = graph.temporary({DType::fp32, shapes[i]});
    const Tensor result = op(inputs);
    require(result && result.dtype() == DType::fp32,
            "check_gradient needs an op that returns an fp32 tensor");
    return std::vector{result};
  };
  const lab::Piece piece = lab::uncut({trace, {.training = true, .target = device->target()}});
  const lab::PieceProgram compiled = lab::compile(piece, true);
  if (compiled.results.empty() || compiled.results[0].seeds.empty())
    return {false, INFINITY, "the op has no gradient"};

  lab::PieceRig rig(*device, piece, compiled);
  rig.fill({options.low, options.high}, compiled);
  const lab::Disagreement worst = lab::compare_with_differences(rig, options.samples, options.tolerance);
  const bool passed = worst.error <= options.tolerance;
  const std::string verdict =
      passed ? fmt::format("the gradient matches finite differences to {:.1e}", worst.largest_gap)
             : worst.description();
  return {passed, std::max(worst.error, worst.largest_gap),
          fmt::format("{} ({})", verdict, where_it_ran(*device)), device->kind() == "cuda"};
}

}  // namespace kiln
