#pragma once

#include "step/step.h"

namespace kiln {

/// Where and how a command computes. None of it is part of a model.
struct ExecutionOptions {
  std::string device = "auto";     ///< Or "cuda" or "cpu".
  std::optional<DType> precision;  ///< By default the usual one of the device.
  DeviceOptions device_options;
  CompileOptions compile;
  bool capture = true;  ///< Whether a step runs as one CUDA graph.
};

/// An open device, and the choices that follow from it. Every rank must construct one together.
struct Execution {
  Execution(const ExecutionOptions& options, Cluster& ranks);

  TraceOptions trace_options() const { return {.precision = precision, .target = device->target()}; }
  /// With collectives if there are other ranks, and dynamic loss scaling in fp16.
  StepOptions step_options() const;
  std::string description() const;
  /// Comes before compiling a training step in earnest: requires that the batch fits, and then has the device
  /// choose engines for what `bytes_for` compiled. Every rank must call this together, and all get false if
  /// `stop` has cut that short.
  bool fit_and_tune(const StepOptions& step, int batch, const std::function<size_t(int batch)>& bytes_for,
                    std::function<bool()> stop = {}) const;

  Cluster& cluster;
  std::unique_ptr<Device> device;
  DType precision;
  CompileOptions compile;
  bool capture;
};

}  // namespace kiln
