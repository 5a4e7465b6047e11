// A task says what a model is trained for: what a sample holds, the loss, and how results are scored.
// Ranks, mixed precision, the EMA, checkpoints and logs are the trainer's, and work for every task.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kiln/flag.h"
#include "kiln/model_description.h"
#include "kiln/task_capabilities.h"
#include "kiln/task_data.h"
#include "kiln/task_reporting.h"
#include "kiln/task_scoring.h"

namespace kiln {

/// What a task is configured with.
using TaskSetup = ModelDescription;

/// A training batch on the device.
struct TaskInputs {
  Tensor images;               ///< uint8, for `normalize_images`.
  Tensor labels;               ///< A ClassTarget each, for `cross_entropy`. See TaskTraits::class_labels.
  Tensor mixes;                ///< With the labels, an ImageMix each, for `normalize_images`.
  std::vector<Tensor> fields;  ///< Those of `Task::fields`, with the batch as their first axis.
};

/// An fp32 scalar that is logged as `train_<name>`.
struct Term {
  std::string name;
  Tensor value;
  bool is_count = false;  ///< Of images, and logged as a percentage. Otherwise a mean over the batch.
};

struct Loss {
  Tensor total;  ///< An fp32 scalar: the mean over this rank's batch.
  std::vector<Term> terms = {};
};

/// Facts about a task that no flag changes.
struct TaskTraits {
  /// Whether a training batch has `labels` and `mixes`, made from each image's class, --mixup and --cutmix.
  /// Any other target is one of the task's fields.
  bool class_labels = true;
  /// Whether the task trains the model's own logits, one for each class, and adds no layers. Only then can
  /// the model be exported, and do the defaults for fine-tuning apply.
  bool is_plain_classifier = false;
  /// What a rank's batch size must be a multiple of, for a loss that compares images.
  int batch_multiple = 1;
  /// A sample's height and width over those that the model usually sees, unless a flag sets them.
  int image_scale = 1;
  /// Whether samples may be other than square, and those of validation of another size than training's. The
  /// task must then take a size from the sample or the tensor at hand.
  bool takes_any_size = false;
  /// Whether training leaves a parameter alone, whatever `--freeze` says.
  std::function<bool(const std::string& parameter)> is_frozen = [](const std::string&) { return false; };
  /// Whether data with no validation split is given one. Samples then have other numbers than in `open`.
  bool holds_out_by_default = false;
  /// Whether --mixup and --cutmix blend a sample's fields, all fp32, as they do its class label.
  bool mixes_fields = false;
  /// Of a plain classifier: whether each logit answers for itself, through a sigmoid, and not in a softmax.
  bool is_multi_label = false;
};

/// Only `loss` has to be written: each of the three parts has defaults. The const methods may be called from
/// several threads at once.
class Task : public TaskData, public TaskScoring, public TaskReporting {
 public:
  Task() = default;
  explicit Task(TaskTraits traits) : traits_(std::move(traits)) {}

  /// Taken by `kiln train`. Each flag points into this object.
  virtual std::vector<Flag> training_flags() { return {}; }
  /// Stored with the weights, and taken by `train`, `eval` and `predict` alike.
  virtual std::vector<Flag> model_flags() { return {}; }
  /// Precedes all but the flags and `open`. An override may refuse or amend the setup, and passes it on here.
  virtual void configure(TaskSetup setup);
  virtual Loss loss(const Scope& scope, const TaskInputs& batch) const = 0;

  std::unique_ptr<data::Source> open_for_evaluation(const data::DatasetOptions& options) const override {
    return data::open_for_evaluation(options, setup_.classes);
  }

  const TaskSetup& setup() const { return setup_; }
  const TaskTraits& traits() const { return traits_; }

  /// One of kiln/task_capabilities.h, or null if the task lacks it.
  template <class Capability>
  const Capability* as() const {
    return dynamic_cast<const Capability*>(this);
  }
  /// Whether `prepare` takes `Original::crop`, which --crop-mode and --crop-pct describe.
  bool crops_images() const { return as<OwnPlacement>() == nullptr; }
  /// What a checkpoint keeps: the model flags, and what was learnt from the data.
  std::vector<Flag> stored_flags();

 protected:
  /// The model's input for uint8 `images`.
  Tensor normalized(Tensor images, Tensor mixes = {}) const {
    return normalize_images(images, setup_.normalization, mixes);
  }

 private:
  TaskTraits traits_;
  TaskSetup setup_ = {};
};

/// Makes a task known to `--task`, and to the models and checkpoints that name it.
void register_task(const std::string& name, std::function<std::unique_ptr<Task>()> make);

/// With its flags at their defaults. Throws an Error that lists the known names if there is no such task.
std::unique_ptr<Task> make_task(const std::string& name);

/// In alphabetical order.
std::vector<std::string> task_names();

}  // namespace kiln
