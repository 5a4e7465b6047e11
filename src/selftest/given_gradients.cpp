#include "selftest/given_gradients.h"

#include "kernels/elementwise.h"
#include "ops/internal.h"

namespace kiln::selftest {
namespace {

using kernels::Convert;

// The parameter's first element, which claims `gradient` as its own.
Tensor loss_term(Tensor parameter, Tensor gradient) {
  return emit(parameter.graph(), Convert{.from = parameter.dtype(), .to = DType::fp32, .count = 1})
      .reads(&Convert::x, parameter)
      .backward([=](Call<Convert> /*forward*/, Gradients& gradients) {
        const Tensor converted = parameter.graph().temporary(type_of(parameter));
        copy_into(converted, gradient);
        gradients.add(parameter, converted);
      })
      .writes(&Convert::y, {DType::fp32, {}});
}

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
        loss = loss ? loss + loss_term(parameter, given) : loss_term(parameter, given);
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

}  // namespace kiln::selftest
