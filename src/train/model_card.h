#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/task_graphs.h"
#include "kiln/augmentation.h"
#include "train/settings.h"

namespace kiln::train {

/// Where timm found some weights to score better than with the preprocessing that they were trained with.
struct TestView {
  std::optional<int> size;
  std::optional<double> crop_pct;
};

/// What it takes, besides the weights, to use a trained model. Every checkpoint holds one.
struct ModelCard {
  std::string model;
  std::vector<std::string> classes;
  data::Preprocessing preprocessing;
  Normalization normalization;
  float bn_epsilon = 1e-5F;
  /// Only those that shape the function are stored. The number of classes is that of `classes`.
  ModelOptions options = {};

  std::string task = "classification";
  Settings task_settings = {};  ///< Of its model flags, and of what it learnt from the data.
  TestView test_view = {};      ///< Only config.json holds it.
  bool is_from_timm = false;    ///< Read from timm's files, and not from a checkpoint of kiln's.

  TaskSetup setup() const;
  /// With `task_settings`, and yet to be configured.
  std::unique_ptr<Task> make_task() const;
};

/// How photos are usually brought to the model's input, by timm and others. They drop alpha.
data::Preprocessing usual_preprocessing(const Model& model);

/// As JSON.
std::string format_card(const ModelCard& card);
/// Throws an Error that names `origin`.
ModelCard parse_card(const std::string& text, const std::string& origin);

}  // namespace kiln::train
