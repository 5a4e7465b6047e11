#include "step/task_graphs.h"

#include <algorithm>

#include "ops/place_images.h"
#include "task/batches.h"

namespace kiln {
namespace {

Tensor begin_with_images(Graph& graph, const TaskSetup& setup, int batch, ImageSize size,
                         std::optional<ResidentSet> resident = {}) {
  graph.options().bn_epsilon = setup.bn_epsilon;
  graph.set_layer("input");
  const TensorType images{
      DType::uint8,
      {resident ? resident->size : batch, size.height, size.width, setup.preprocessing.channels}};
  if (!resident) return graph.input(images);
  return place_images(graph.at(Region::images, 0, images), graph.input(records<ImagePlacement>(batch)),
                      resident->padding);
}

Loss trace_loss(Graph& graph, const Task& task, int batch, std::optional<ResidentSet> resident = {},
                std::optional<ImageSize> size = {}) {
  graph.options().frozen = [&task, by_flag = graph.options().frozen](const std::string& name) {
    return task.traits().is_frozen(name) || (by_flag && by_flag(name));
  };
  const Tensor images =
      begin_with_images(graph, task.setup(), batch, size.value_or(task.setup().preprocessing.size), resident);
  std::vector<Tensor> fields;
  for (data::Field field : training_fields(task)) {
    field.shape.insert(field.shape.begin(), batch);
    fields.push_back(graph.input({field.dtype, field.shape}));
  }
  return task.loss(Scope(graph), inputs_of(task, images, fields));
}

// For its parameters alone.
void trace_small_batch(Graph& graph, const Task& task) {
  trace_loss(graph, task, 2 * task.traits().batch_multiple);  // Batch norm may need two samples.
}

// The other operand of the first op that joins `weight`, in whatever shape or type, with another tensor.
Tensor operand_beside(Tensor weight) {
  for (const OpNode* reader : weight.graph().ops().readers(weight)) {
    const Tensors& inputs = reader->inputs();
    const Tensor other =
        inputs.size() == 1 ? operand_beside(reader->outputs()[0]) : inputs[inputs[0] == weight ? 1 : 0];
    if (other) return other;
  }
  return {};
}

}  // namespace

TraceObjective objective_of(const Task& task, int batch, std::optional<ResidentSet> resident,
                            std::optional<ImageSize> size) {
  return [&task, batch, resident, size](Graph& graph) {
    const Loss loss = trace_loss(graph, task, batch, resident, size);
    Objective objective{loss.total};
    for (const Term& term : loss.terms) objective.metrics.push_back(term.value);
    return objective;
  };
}

TraceOutputs outputs_of(const Task& task, int batch) {
  return [&task, batch](Graph& graph) {
    std::vector<Tensor> outputs = task.outputs(
        Scope(graph), begin_with_images(graph, task.setup(), batch, task.setup().validation_size()));
    for (Tensor& output : outputs) {
      require(!output.shape().empty() && output.shape()[0] == batch,
              "the task has an output of {}, whose first axis should be the batch of {}",
              to_string(output.shape()), batch);
      output = cast(output, DType::fp32);
    }
    return outputs;
  };
}

TraceOutputs outputs_and_features_of(const Task& task, int batch) {
  return [&task, batch](Graph& graph) {
    std::vector<Tensor> outputs = outputs_of(task, batch)(graph);
    const Model& model = task.setup().model;
    Tensor features;
    for (const TracedParameter& parameter : graph.parameters()) {
      if (parameter.spec.name == model.head + ".weight") features = operand_beside(parameter.tensor);
    }
    require(features && features.shape().at(0) == batch,
            "--features: {} has no layer '{}' that takes a vector for each image", model.name, model.head);
    outputs.push_back(cast(features, DType::fp32));
    return outputs;
  };
}

std::vector<ParameterSpec> parameters_of(const Task& task) {
  Graph graph({.training = true});
  trace_small_batch(graph, task);
  std::vector<ParameterSpec> specs;
  for (const TracedParameter& parameter : graph.parameters()) specs.push_back(parameter.spec);
  return specs;
}

ParameterLayout layout_of(const Task& task) {
  Graph graph({.training = true});
  trace_small_batch(graph, task);
  return ParameterLayout(graph);
}

std::vector<Term> terms_of(const Task& task, int batch, TraceOptions options) {
  options.training = true;
  Graph graph(std::move(options));
  std::vector<Term> terms = trace_loss(graph, task, batch).terms;
  for (Term& term : terms) {
    term.value = {};
    const bool is_taken =
        term.name == "loss" || term.name == "images" || std::ranges::count(terms, term.name, &Term::name) > 1;
    require(!is_taken, "the task cannot name a term '{}', which is taken", term.name);
  }
  return terms;
}

void require_trained_weights_fit(const Task& task, Graph& at_other_size) {
  const ParameterLayout trained = layout_of(task);
  const ParameterLayout needed(at_other_size);
  for (const Parameter& parameter : needed.parameters()) {
    const Parameter& own = trained.at(parameter.name);
    require(parameter.shape == own.shape && std::max(parameter.pixels, own.pixels) == 1,
            "{} has a weight for each place in an image of the training size", parameter.name);
  }
}

void check_validation_size(const Task& task) {
  const ImageSize size = task.setup().validation_size();
  if (size == task.setup().preprocessing.size) return;
  try {
    Graph graph({.training = false});
    outputs_of(task, 1)(graph);
    require_trained_weights_fit(task, graph);
  } catch (const Error& error) {
    fail("cannot validate at the {} of --val-img-size or --val-input-size: {}", to_string(size),
         error.what());
  }
}

void check_batch(const Task& task, int batch) {
  const int multiple = task.traits().batch_multiple;
  require(batch % multiple == 0, "this task needs a --batch-size that is a multiple of {}, not {}", multiple,
          batch);
}

}  // namespace kiln
