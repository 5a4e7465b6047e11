#pragma once

#include "harness/classifier.h"
#include "harness/trial.h"
#include "step/stepper.h"

namespace kiln::harness {

/// A few updates of a small ResNet that has every kind of layer, on one fixed random batch.
struct ShortRun {
  ShortRun(const Device& device, DType precision);

  Classifier classifier;
  StepOptions options;
  bool capture = true;
  int batch = 8;
  int64_t first_sample = 0;
  int steps = 4;
  float lr = 0.02F;
  /// A residual branch that would start at zero, and so hide its layers, starts at a quarter of full
  /// strength. So does one whose last tensor has this suffix: at full strength a deep net amplifies rounding
  /// without end.
  std::string branch_end;

  struct Result {
    Values losses;
    Values change;  ///< The last weights and statistics, less the first.
    size_t trainable_begin;
    Snapshot state;
    std::vector<Parameter> parameters;
  };

  std::vector<float> first_weights(const ParameterLayout& layout) const;
  /// With the engines that the device has chosen for it.
  TrainingPrograms compile_tuned(Device& device, const TuningLimits& limits = {}) const;
  TrainingPrograms compile() const { return compile_training(classifier.objective(batch, 0.1F), options); }
  Result run(Device& device) const { return run(device, compile()); }
  Result run(Device& device, const TrainingPrograms& programs) const;
};

/// Four bottlenecks of this width, on a quarter of the pixels: one with a 1x1 shortcut, two with none, and
/// one with a strided shortcut.
/// The default slope leaks so much that a sign which rounds the other way hardly moves the gradients.
Model bottleneck_net(int width, float slope = 0.75F);

/// A block of EfficientNet's and one of each ConvNeXt's, with drop path. Its activations have no kinks.
Model inverted_net();

/// How far apart two runs ended, as a share of how far they went: over all tensors, or half of that share in
/// the worst one, whichever is more.
double run_difference(const ShortRun::Result& actual, const ShortRun::Result& expected);

/// Runs that round differently drift apart by up to this; a lost gradient in one tensor gives 0.5.
constexpr double allowed_drift(DType precision) {
  return precision == DType::bf16 ? 0.12 : precision == DType::fp16 ? 0.06 : 1e-3;
}

}  // namespace kiln::harness
