#pragma once

#include <string>

namespace kiln::cli {

/// kiln's version, and then a line for each part with the versions of its libraries. Needs no device.
std::string version_text();

}  // namespace kiln::cli
