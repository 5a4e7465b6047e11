#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace kiln::cli {

using Json = nlohmann::ordered_json;

/// On one line. File names need not be UTF-8, so bytes that are not are replaced.
inline std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline void print_json(const Json& json) { fmt::print("{}\n", text_of(json)); }

}  // namespace kiln::cli
