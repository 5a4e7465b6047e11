#pragma once

namespace kiln::tasks {

void register_counting();

}  // namespace kiln::tasks
