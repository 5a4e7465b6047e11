#pragma once

namespace kiln::tasks {

void register_multi_label();

}  // namespace kiln::tasks
