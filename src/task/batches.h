// A task's batches, from the loader to the loss. In training, they begin with the fields of class_labels.h if
// the task's traits ask for those; its own fields follow.
#pragma once

#include "data/loader.h"
#include "kiln/task.h"

namespace kiln {

std::vector<data::Field> training_fields(const Task& task);

/// A training sample as the task knows it, with its own fields alone.
data::Sample own_part(const Task& task, data::Sample sample);

/// Given a tensor for each of `training_fields`.
TaskInputs inputs_of(const Task& task, Tensor images, std::span<const Tensor> fields);

/// `options`, with batches made by `task`, which must outlive the loader.
data::LoaderOptions for_task(data::LoaderOptions options, const Task& task);

/// Fills the `training_fields` of a benchmark's sample.
void invent_fields(const Task& task, Random& random, const data::Sample& sample);

}  // namespace kiln
