#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "graph/parameters.h"

namespace kiln {

using NameFilter = std::function<bool(const std::string&)>;

/// True of the names that hold a match of the ECMAScript regular expression. Throws an Error that names
/// `flag` if the expression is malformed, is over 4,096 characters long or has a back-reference.
NameFilter matching(const std::string& pattern, std::string_view flag);

/// The same, and throws too if it matches no parameter of `layout`.
NameFilter names_matching(const std::string& pattern, const ParameterLayout& layout, std::string_view flag);

}  // namespace kiln
