#pragma once

#include <string>

namespace kiln::data {

/// Of the libraries that decode and decompress.
std::string library_versions();

}  // namespace kiln::data
