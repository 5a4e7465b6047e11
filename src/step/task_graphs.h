// A configured task as graphs. Each function's result refers to the task.
#pragma once

#include "kiln/task.h"
#include "step/step.h"

namespace kiln {

/// A training set that lies on the device, in Region::images.
struct ResidentSet {
  int64_t size;
  std::optional<data::Color> padding;  ///< Nothing for a reflection.
};

/// Inputs: uint8 images, or for a `resident` set their placements, and then the `training_fields`. The task's
/// terms are the metrics, in order. The images have the setup's size, unless another is given.
TraceObjective objective_of(const Task& task, int batch, std::optional<ResidentSet> resident = {},
                            std::optional<ImageSize> size = {});

/// Input: uint8 images of the setup's `validation_size`. Outputs: the task's, in fp32.
TraceOutputs outputs_of(const Task& task, int batch);

/// Those, and then the features: what the model's head takes, as a vector for each image.
TraceOutputs outputs_and_features_of(const Task& task, int batch);

/// Those that training uses, in the order that it first does.
std::vector<ParameterSpec> parameters_of(const Task& task);

/// Of training, which may use layers that inference leaves out.
ParameterLayout layout_of(const Task& task);

/// The names and kinds of the terms that training on such batches yields, without their tensors.
std::vector<Term> terms_of(const Task& task, int batch, TraceOptions options);

/// Throws an Error that names --batch-size if the task cannot train on batches of this size.
void check_batch(const Task& task, int batch);

/// Throws unless the weights that it trains also serve a trace of it at another size.
void require_trained_weights_fit(const Task& task, Graph& at_other_size);
/// Likewise for its setup's `validation_size`.
void check_validation_size(const Task& task);

/// The next batch size up that it can train on.
inline int usable_batch(const Task& task, int batch) {
  const int multiple = task.traits().batch_multiple;
  return static_cast<int>(kernels::ceil_div(batch, multiple)) * multiple;
}

}  // namespace kiln
