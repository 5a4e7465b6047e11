// What a step does differently for weights that have been trained already.
#pragma once

#include "kiln/model.h"
#include "runtime/cluster.h"
#include "step/step.h"

namespace kiln::train {

struct FineTuningOptions {
  double head_lr_factor = 1;
  /// Whether every batch norm normalises with its running statistics, and leaves them alone.
  bool frozen_statistics = false;
};

/// The rate of each layer is `factor` times that of the layer after it.
struct LayerDecay {
  double factor = 1;
  double least_scale = 0;

  /// For `UpdateOptions::lr_scales`, by the model's `layers`. `parameters` are in the order of their use.
  std::map<std::string, float> scales(const Model& model, std::span<const ParameterSpec> parameters) const;
};

/// Adds to what `step` freezes, and to its groups. A model need have neither batch norms nor a head.
void apply(const FineTuningOptions& options, const Model& model, const ParameterLayout& layout,
           StepOptions& step);

/// The root mean square of the convolutions' filters in `checkpoint`, which the first rank reads for all. It
/// is 0 if there are none, or no such file.
double filter_size(const std::string& checkpoint, const std::string& model, Cluster& cluster);

}  // namespace kiln::train
