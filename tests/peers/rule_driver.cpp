// Applies given gradients to given weights, for the tests that compare kiln's optimizers with PyTorch's.
//
//   rule_driver run IN.safetensors OUT.safetensors [--device cuda] [the optimizer flags of kiln train]
//
// IN holds `lr` [steps], and for each tensor `weight.<name>` and `gradient.<name>` [steps, ...]. OUT holds
// the last `weight.<name>`, `ema.<name>` if there is an EMA, and `evaluated.<name>` if the rule has others to
// evaluate.
// --device cuda is the stand-in.
#include <algorithm>

#include "base/console.h"
#include "cli/execution_flags.h"
#include "harness/given_gradients.h"
#include "train/flat_tensors.h"

void register_user_rules();

namespace kiln {
namespace {

io::TensorFile apply_gradients(const io::TensorFile& in, const Execution& execution,
                               const UpdateOptions& update) {
  constexpr std::string_view kWeight = "weight.";
  std::vector<ParameterSpec> parameters;
  for (const auto& [name, tensor] : in.tensors) {
    if (!name.starts_with(kWeight)) continue;
    Shape shape = tensor.shape;
    if (shape.size() == 4) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());  // Channels last.
    parameters.push_back(
        {name.substr(kWeight.size()), shape, shape.size() > 1 ? Role::weight : Role::affine, {}});
  }
  harness::GivenGradients run(*execution.device, parameters,
                              {.trace = execution.trace_options(), .update = update});
  std::vector<float> flat(run.layout().size());
  train::load_tensors(in, kWeight, run.layout(), flat).require_none("the input");
  run.state().restore({flat});

  const std::vector<float>& rates = in.tensors.at("lr").values;
  for (size_t step = 0; step < rates.size(); ++step) {
    io::TensorFile now;
    for (const Parameter& parameter : run.layout().parameters()) {
      const float* first =
          in.tensors.at("gradient." + parameter.name).values.data() + step * parameter.count();
      now.tensors[parameter.name] = {in.tensors.at(std::string(kWeight) + parameter.name).shape,
                                     {first, first + parameter.count()}};
    }
    train::load_tensors(now, "", run.layout(), flat).require_none("the input");
    run.step(flat, rates[step]);
  }
  const Snapshot last = run.state().snapshot();
  io::TensorFile out;
  train::store_tensors(out, kWeight, run.layout(), last.weights);
  if (!last.average.empty()) train::store_tensors(out, "ema.", run.layout(), last.average);
  if (!last.evaluated.empty()) train::store_tensors(out, "evaluated.", run.layout(), last.evaluated);
  return out;
}

void drive(int argc, const char* const* argv) {
  std::string in;
  std::string out;
  cli::OptimizerFlags optimizer;
  cli::ExecutionFlags execution;
  const cli::Command command{
      .name = "run",
      .groups = {
          {"Files", {{"in", &in, "Input"}, {"out", &out, "Output"}}}, optimizer.group(), execution.group()}};
  if (cli::parse({&command, 1}, argc, argv) != nullptr)
    io::write_safetensors(out,
                          apply_gradients(io::read_safetensors(in), execution.open(), optimizer.resolve()));
}

}  // namespace
}  // namespace kiln

int main(int argc, char** argv) {
  try {
    register_user_rules();
    kiln::drive(argc, argv);
    return 0;
  } catch (const std::exception& error) {
    kiln::console::line(error.what());
    return 1;
  }
}
