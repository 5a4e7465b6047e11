#pragma once

#include "kiln/task.h"

namespace kiln::tasks {

/// With `smoothing` as the default of --smoothing.
std::unique_ptr<Task> classification(float smoothing);

void register_classification();

}  // namespace kiln::tasks
