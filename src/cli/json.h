#pragma once

#include <fmt/core.h>

#include "base/json.h"

namespace kiln::cli {

using Json = OrderedJson;

inline void print_json(const Json& json) { fmt::print("{}\n", text_of(json)); }

}  // namespace kiln::cli
