#pragma once

#include <string>
#include <string_view>

namespace kiln::cli {

/// Seconds, from "45", "45s", "90m", "1.5h", "2d" or "H:MM:SS". Throws a UsageError that names `flag`.
double parse_duration(const std::string& text, std::string_view flag);

}  // namespace kiln::cli
