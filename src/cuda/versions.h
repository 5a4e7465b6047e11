#pragma once

#include <string>

namespace kiln::cuda {

/// Needs no driver.
std::string library_versions();

}  // namespace kiln::cuda
