#pragma once

namespace kiln::tasks {

void register_keypoints();

}  // namespace kiln::tasks
