// What kiln asks of the registered tasks, besides the functions of kiln/task.h.
#pragma once

#include <optional>
#include <string>

namespace kiln {

/// The one in whose own format the data at `path` is.
std::optional<std::string> task_that_reads(const std::string& path);

}  // namespace kiln
