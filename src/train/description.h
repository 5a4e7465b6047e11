// Between a ModelDescription and the model and task that it names.
#pragma once

#include "kiln/augmentation.h"
#include "step/task_graphs.h"

namespace kiln::train {

/// The registered model, or else one that has only this name. Its weights can still start another model.
Model model_named(const std::string& name);

/// The description's task with its stored options, yet to be configured.
std::unique_ptr<Task> make_described_task(const ModelDescription& description);
/// For `ModelDescription::task_options`.
std::map<std::string, std::string> options_to_store(Task& task);
/// What a task's option is stored as, from the key of its flag.
std::string option_name(std::string key);

/// Whether the weights of one task are whole models for the other: it is the same, or both are plain
/// classifiers.
bool share_a_head(const std::string& task, const std::string& other);

/// Throws an Error if this program lacks the model.
void configure(Task& task, ModelDescription description);

/// The model with no weights, and photos brought to its input as timm and others do. They drop alpha.
ModelDescription usual_description(const Model& model);

}  // namespace kiln::train
