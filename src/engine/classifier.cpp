#include "engine/classifier.h"

#include "kiln/batch.h"

namespace kiln {
namespace {

Tensor image_input(Graph& graph, const Classifier& classifier, int batch) {
  return graph.input(
      {DType::uint8, {batch, classifier.image_size, classifier.image_size, classifier.channels}});
}

Tensor forward(const Classifier& classifier, Tensor images, Tensor mixes) {
  Graph& graph = images.graph();
  graph.options().bn_epsilon = classifier.bn_epsilon;
  graph.set_layer("input");
  const Tensor logits = classifier.model.forward(
      Scope(graph), normalize_images(images, classifier.normalization, mixes), classifier.options);
  const Shape expected{images.shape()[0], classifier.options.classes};
  graph.check(logits.shape() == expected, "the model returned {}, and logits must be {}",
              to_string(logits.shape()), to_string(expected));
  graph.set_layer("loss");
  return logits;
}

}  // namespace

TraceObjective Classifier::objective(int batch, float smoothing) const {
  return [*this, batch, smoothing](Graph& graph) {
    const Tensor images = image_input(graph, *this, batch);
    const Tensor targets = graph.input(records<ClassTarget>(batch));
    const Tensor mixes = graph.input(records<ImageMix>(batch));
    const ClassScores scores = cross_entropy(forward(*this, images, mixes), targets, smoothing);
    return Objective{scores.loss, {scores.top1, scores.top5}};
  };
}

TraceOutputs Classifier::scores(int batch, float smoothing) const {
  return [*this, batch, smoothing](Graph& graph) {
    const Tensor images = image_input(graph, *this, batch);
    const Tensor targets = graph.input(records<ClassTarget>(batch));
    const ClassScores scores = cross_entropy(forward(*this, images, {}), targets, smoothing);
    return std::vector{scores.loss, scores.top1, scores.top5};
  };
}

TraceOutputs Classifier::logits(int batch) const {
  return [*this, batch](Graph& graph) {
    return std::vector{cast(forward(*this, image_input(graph, *this, batch), {}), DType::fp32)};
  };
}

ParameterLayout Classifier::layout() const {
  Graph graph({});
  logits(1)(graph);
  return ParameterLayout(graph);
}

}  // namespace kiln
