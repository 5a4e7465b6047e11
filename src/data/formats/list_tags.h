// The tags in the rows of a multi-label list.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "data/formats/list_rows.h"

namespace kiln::data {

/// Whether a cell of a tag's own column sets it. Nothing if it says neither.
std::optional<bool> parse_mark(std::string_view cell);

/// Keeps the rows until the last, since only the whole list shows what separates the tags in a field.
class TaggedRows {
 public:
  struct Row {
    std::string path;
    uint32_t line;
    std::string field;
    std::vector<std::string> tags;
  };

  /// `tag_names` are those of the row's `marks`.
  void add(const ListRow& row, uint32_t line, std::span<const std::string> tag_names);
  /// Takes the fields apart, but for those among `known`.
  const std::vector<Row>& finish(std::span<const std::string> known);
  /// The tags that have a column, whether or not any row sets them. Complete after `finish`.
  const std::set<std::string>& columns() const { return columns_; }

 private:
  std::string_view separators() const;
  void read_bare_marks();

  std::vector<Row> rows_;
  std::set<std::string> columns_;
};

}  // namespace kiln::data
