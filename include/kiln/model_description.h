#pragma once

#include <map>
#include <optional>
#include <string>

#include "kiln/augmentation.h"
#include "kiln/dataset.h"
#include "kiln/image_size.h"
#include "kiln/model.h"

namespace kiln {

/// Where validation sees images otherwise than training does. timm calls these its test settings.
struct ValidationView {
  std::optional<ImageSize> size = {};
  std::optional<double> crop_pct = {};
};

/// All that it takes, besides the weights, to build a model and use it. Flags and the data settle it, a task
/// is configured with it, and every checkpoint stores it.
struct ModelDescription {
  Model model;  ///< Stored as its name, which is all that it has if this program lacks that model.
  ModelOptions options = {};
  data::Preprocessing preprocessing = {};  ///< With the size that the model is trained at.
  ValidationView validation = {};
  Normalization normalization = {};
  float bn_epsilon = 1e-5F;
  /// What the outputs stand for: classes, or what a task has in their place. A configured task finds their
  /// number in `options.classes`.
  data::Classes classes = {};

  std::string task = "classification";
  /// What the task needs to use the weights, by name and as JSON: "max_peaks" and "30".
  std::map<std::string, std::string> task_options = {};

  data::ImageShape input_shape() const { return preprocessing.shape(); }
  ImageSize validation_size() const { return validation.size.value_or(preprocessing.size); }
};

}  // namespace kiln
