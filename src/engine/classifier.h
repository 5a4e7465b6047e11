// Image classification as graphs: for training, for scoring and for prediction.
#pragma once

#include "engine/step.h"
#include "kiln/model.h"
#include "kiln/ops.h"

namespace kiln {

struct Classifier {
  Model model;
  ModelOptions options;
  int image_size;
  int channels = 3;
  Normalization normalization = {};
  float bn_epsilon = 1e-5F;

  /// The metrics of `objective`, as places in a StepReport.
  static constexpr int kTop1Slot = kFirstMetricSlot;
  static constexpr int kTop5Slot = kFirstMetricSlot + 1;

  /// Inputs: uint8 images, a ClassTarget each, and an ImageMix each.
  TraceObjective objective(int batch, float smoothing) const;
  /// Inputs: images and targets. Outputs: the three ClassScores.
  TraceOutputs scores(int batch, float smoothing) const;
  /// Input: images. Output: fp32 logits.
  TraceOutputs logits(int batch) const;

  ParameterLayout layout() const;
};

}  // namespace kiln
