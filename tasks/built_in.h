#pragma once

namespace kiln {

/// Registers the tasks that come with kiln. A program calls it as it starts; later calls do nothing.
void register_built_in_tasks();

}  // namespace kiln
