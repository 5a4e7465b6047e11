#pragma once

#include <map>
#include <string>
#include <string_view>

namespace kiln::cli {

/// The text of the files in recipes/, by name, so that a binary needs no files beside it.
std::map<std::string, std::string_view> built_in_recipes();

}  // namespace kiln::cli
