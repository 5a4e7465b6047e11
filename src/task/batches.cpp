#include "task/batches.h"

#include <algorithm>

#include "data/warn.h"
#include "task/class_labels.h"

namespace kiln {

std::vector<data::Field> training_fields(const Task& task) {
  std::vector<data::Field> fields;
  if (task.traits().class_labels) fields = class_labels::fields();
  std::ranges::move(task.fields(), std::back_inserter(fields));
  return fields;
}

data::Sample own_part(const Task& task, data::Sample sample) {
  if (task.traits().class_labels) sample.fields = sample.fields.subspan(class_labels::kFieldCount);
  return sample;
}

TaskInputs inputs_of(const Task& task, Tensor images, std::span<const Tensor> fields) {
  if (!task.traits().class_labels) return {.images = images, .fields = {fields.begin(), fields.end()}};
  return {.images = images,
          .labels = fields[class_labels::kTarget],
          .mixes = fields[class_labels::kMix],
          .fields = {fields.begin() + class_labels::kFieldCount, fields.end()}};
}

data::LoaderOptions for_task(data::LoaderOptions options, const Task& task) {
  if (options.mode == data::Mode::evaluation) {
    options.fields = task.fields();
    options.prepare = std::bind_front(&Task::prepare, &task);
    return options;
  }

  if (const auto* placement = task.as<OwnPlacement>()) placement->check(options.augmentation);
  options.fields = training_fields(task);
  options.prepare = [&task](data::Original& original, const data::Sample& sample) {
    task.prepare(original, own_part(task, sample));
  };
  const data::Mixing mixing = options.augmentation.mixing;
  if (task.traits().class_labels) {
    options.collate = [mixing, &task](std::span<const data::Sample> batch,
                                      const data::BatchPosition& position) {
      class_labels::label_and_mix(batch, mixing, position);
      if (mixing.enabled() && task.traits().mixes_fields) class_labels::mix_own_fields(batch);
    };
  } else if (mixing.enabled()) {
    data::warn_on_first_rank("--mixup and --cutmix have no effect on this task, which takes no class labels");
  }
  return options;
}

void invent_fields(const Task& task, Random& random, const data::Sample& sample) {
  data::clear_fields(sample);
  if (task.traits().class_labels) {
    class_labels::target_of(sample) = {.label = sample.label};
    class_labels::mix_of(sample) = {};
  }
  task.invent(random, own_part(task, sample));
}

}  // namespace kiln
