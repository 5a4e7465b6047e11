#pragma once

#include <nlohmann/json.hpp>

namespace kiln {

/// Keeps its keys in the order that they were written.
using OrderedJson = nlohmann::ordered_json;

/// On one line. File names need not be UTF-8, so bytes that are not are replaced.
inline std::string text_of(const OrderedJson& json) {
  return json.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

}  // namespace kiln
