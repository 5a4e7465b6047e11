#include "harness/classifier.h"

#include "tasks/classification/task.h"

namespace kiln {

std::shared_ptr<const Task> Classifier::task(float smoothing) const {
  std::unique_ptr<Task> task = tasks::classification(smoothing);
  task->configure(*this);
  return task;
}

TraceObjective Classifier::objective(int batch, float smoothing) const {
  return [owned = task(smoothing), batch](Graph& graph) { return objective_of(*owned, batch)(graph); };
}

TraceOutputs Classifier::logits(int batch) const {
  return [owned = task(), batch](Graph& graph) { return outputs_of(*owned, batch)(graph); };
}

}  // namespace kiln
