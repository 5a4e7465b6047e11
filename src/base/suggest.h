#pragma once

#include <span>
#include <string>
#include <string_view>

namespace kiln {

/// " (did you mean 'epochs'?)" if one of `known` is a slip or two from `typed`, and otherwise nothing.
std::string suggestion(std::string_view typed, std::span<const std::string> known);

}  // namespace kiln
