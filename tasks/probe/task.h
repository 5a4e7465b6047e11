#pragma once

namespace kiln::tasks {

void register_probe();

}  // namespace kiln::tasks
