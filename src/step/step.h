// Compiling a training step: forward, backward, the collectives and the update as one program.
#pragma once

#include "graph/parameters.h"
#include "kernels/noise.h"
#include "passes/pipeline.h"
#include "step/update.h"

namespace kiln {

/// fp32 scalars.
struct Objective {
  Tensor loss;
  std::vector<Tensor> metrics = {};
};

/// Declares a task's inputs on the graph, and records its forward pass.
using TraceObjective = std::function<Objective(Graph&)>;

struct StepOptions {
  TraceOptions trace;
  CompileOptions compile;
  UpdateOptions update;
  /// How many ranks sum their gradients; 0 for no collectives.
  int ranks = 0;
  int rank = 0;
  int accumulation = 1;   ///< Batches to an update.
  bool compress = false;  ///< Whether weight gradients cross the network as bf16.
  size_t bucket_bytes = size_t{25} << 20;
};

/// The scalars at the front of the gradient buffer, which are summed over ranks and batches with it.
enum ReportSlot { kLossSlot, kStopSlot, kSaveSlot, kFirstMetricSlot };

/// What the host sends with each batch, after the task's own inputs.
struct StepControl {
  float lr = 0;
  // Set to 1, these reach every rank in the same step's report, with no collective of their own.
  float stop = 0;
  float save = 0;
  kernels::NoiseKey noise = {};
  /// On each of UpdateOptions::short_schedules. One that is left negative follows `lr`.
  float short_lr[kMaxShortSchedules] = {-1, -1, -1};
};

struct TrainingPrograms {
  ParameterLayout layout;
  UpdateLayout kept;
  /// Its outputs are the report and the kernels::UpdateState.
  Program update;
  /// For all but the last batch of an update, when there are several.
  std::optional<Program> accumulate;
  std::vector<Refresh> refreshes;

  /// The buffers that the programs share, and their sizes.
  std::map<Region, size_t> shared_regions() const;
  /// All that training holds on the device, the libraries' workspace aside.
  size_t device_bytes() const;
};

TrainingPrograms compile_training(const TraceObjective& trace, const StepOptions& options);

/// A forward pass as in training, with the same inputs. Its output is the start of a flat buffer, with the
/// batch's value for each running statistic that it observes, and NaN for the others.
Program compile_statistics(const TraceObjective& trace, const StepOptions& options);

/// Records a forward pass, and returns the tensors to read back.
using TraceOutputs = std::function<std::vector<Tensor>(Graph&)>;

Program compile_inference(const TraceOutputs& trace, const ParameterLayout& layout,
                          TraceOptions trace_options, const CompileOptions& options);

}  // namespace kiln
