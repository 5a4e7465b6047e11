#include "train/description.h"

#include <algorithm>

#include "train/settings.h"

namespace kiln::train {

Model model_named(const std::string& name) { return look_up_model(name).value_or(Model{.name = name}); }

std::string option_name(std::string key) {
  std::ranges::replace(key, '-', '_');
  return key;
}

std::unique_ptr<Task> make_described_task(const ModelDescription& description) {
  std::unique_ptr<Task> task = make_task(description.task);
  for (const Flag& flag : task->stored_flags()) {
    const auto stored = description.task_options.find(option_name(key_of(flag)));
    if (stored != description.task_options.end())
      apply_settings({{key_of(flag), stored->second}}, {&flag, 1});
  }
  return task;
}

std::map<std::string, std::string> options_to_store(Task& task) {
  std::map<std::string, std::string> options;
  for (const auto& [key, value] : settings_of(task.stored_flags())) {
    if (value != "null") options[option_name(key)] = value;
  }
  return options;
}

bool share_a_head(const std::string& task, const std::string& other) {
  const auto is_classifier = [](const std::string& name) {
    return std::ranges::count(task_names(), name) > 0 && make_task(name)->traits().is_plain_classifier;
  };
  return task == other || (is_classifier(task) && is_classifier(other));
}

void configure(Task& task, ModelDescription description) {
  description.model = find_model(description.model.name);
  description.options.classes = static_cast<int>(description.classes.size());
  task.configure(std::move(description));
}

ModelDescription usual_description(const Model& model) {
  const ImageSize size = model.default_image_size;
  const UsualInput& input = model.usual_input;
  // Networks of 256 pixels are scored with the shorter side at 280; those for thumbnails see all of it.
  const double crop_pct = size == 224 ? 0.875 : size == 256 ? 0.914 : 1;
  return {.model = model,
          .preprocessing = {.size = size,
                            .crop_pct = input.crop_pct.value_or(crop_pct),
                            .interpolation = input.interpolation,
                            .border_color = data::color_of(input.normalization.mean),
                            .alpha = data::Alpha::drop},
          .normalization = input.normalization,
          .bn_epsilon = model.bn_epsilon};
}

}  // namespace kiln::train
