// What happens to a batch's gradients between backward and the update.
#pragma once

#include "step/step.h"

namespace kiln {

/// Widens the 16-bit gradients, adds those of earlier batches, and sums them over the ranks. With ranks,
/// this goes a bucket at a time, each as soon as backward has filled it.
void emit_buckets(Graph& graph, const ParameterLayout& layout, const StepOptions& options);

/// Sets a batch's gradients aside, for the last batch of the update to add to its own.
void emit_accumulation(Graph& graph, const ParameterLayout& layout);

}  // namespace kiln
