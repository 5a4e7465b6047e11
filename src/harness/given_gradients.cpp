#include "harness/given_gradients.h"

#include "kernels/elementwise.h"
#include "ops/internal.h"

namespace kiln::harness {
namespace {

using kernels::Convert;

// The parameter's first element, which claims `given` as its gradient.
struct LossTerm {
  static constexpr const char* kName = "given_gradient";
  Tensor parameter, given, y;

  Tensors inputs() const { return {parameter, given}; }
  Tensors outputs() const { return {y}; }

  void gradient(Gradients& gradients) const {
    const Tensor converted = like(parameter);
    record_copy(converted, given);
    gradients.add(parameter, converted);
  }

  void lower() const {
    emit(y.graph(), Convert{.from = parameter.dtype(), .to = DType::fp32, .count = 1})
        .reads(&Convert::x, parameter)
        .writes(&Convert::y, y);
  }
};

}  // namespace

TraceObjective given_gradients(std::vector<ParameterSpec> parameters) {
  return [parameters = std::move(parameters)](Graph& graph) {
    Tensor loss;
    for (const ParameterSpec& spec : parameters) {
      const Tensor parameter = graph.parameter(spec);
      const Tensor given = graph.input({DType::fp32, spec.shape});
      if (spec.role == Role::statistic) {
        graph.find_parameter(parameter)->observations.push_back(given);
      } else {
        const Tensor term = record(LossTerm{parameter, given, graph.temporary({DType::fp32, {}})}).y;
        loss = loss ? loss + term : term;
      }
    }
    return Objective{loss};
  };
}

GivenGradients::GivenGradients(Device& device, const std::vector<ParameterSpec>& parameters,
                               const StepOptions& options)
    : parameters_(parameters),
      programs_(compile_training(given_gradients(parameters), options)),
      state_(device, programs_, options),
      compiled_(state_, programs_, options, true) {
  state_.restore({layout().initial_values(0)});
}

void GivenGradients::step(std::span<const float> gradients, float lr) {
  std::vector<const void*> inputs;
  inputs.reserve(parameters_.size());
  for (const ParameterSpec& spec : parameters_) inputs.push_back(&gradients[layout().at(spec.name).offset]);
  stepper_.submit(inputs, {.lr = lr});
  stepper_.collect();
}

}  // namespace kiln::harness
