// Where the cases' shapes come from.
#pragma once

#include "lab/case.h"

namespace kiln::lab {

/// A model's training step, with the loss of its own task. The batch grows to the next that the task takes.
Workload model_workload(const std::string& model, int batch, std::optional<ImageSize> image_size,
                        const TraceOptions& options);

/// Those of the selftest's ops that can take an input of this shape.
std::vector<Workload> op_workloads(const Shape& shape, const TraceOptions& options);

/// One case for each kernel that is not among `reached`, which gains them: from the first registered model
/// that has it, or else from the selftest's ops at the size of a real layer.
std::vector<Case> cases_for_the_rest(std::set<std::string>& reached, int batch,
                                     std::optional<ImageSize> image_size, const TraceOptions& options);

}  // namespace kiln::lab
