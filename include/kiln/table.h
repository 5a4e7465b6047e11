#pragma once

#include <string>
#include <variant>
#include <vector>

namespace kiln {

/// NaN stands for no value.
using Cell = std::variant<std::string, double>;

/// For a report or a CSV file.
struct Table {
  std::vector<std::string> columns;
  std::vector<std::vector<Cell>> rows = {};
};

}  // namespace kiln
