#pragma once

#include "kiln/task.h"

namespace kiln::tasks {

std::unique_ptr<Task> classification(float smoothing);
std::unique_ptr<Task> counting();
std::unique_ptr<Task> keypoints();
std::unique_ptr<Task> linear_probe();

}  // namespace kiln::tasks
