// Which columns of a table hold the path, the label and the split. Failures throw an Error with the reason.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/csv.h"
#include "data/formats/formats.h"
#include "data/formats/list_rows.h"

namespace kiln::data {

/// Whether the table, or its first JSON record, has a column that is called "label", "class" or the like.
bool has_named_label(std::string_view text);

class ListColumns {
 public:
  /// Whether a cell stands for an image, though it has no extension.
  using IsId = std::function<bool(const std::string&)>;

  /// Empty if the list is one of pairs, or `header` is only a title.
  static std::optional<ListColumns> find(std::string_view header, std::string_view first_row,
                                         const IsId& is_id, const ListOptions& options);

  /// Of one record that carries its own keys.
  static ListColumns of_record(const Cells& keys, const Cells& values, const IsId& is_id,
                               const ListOptions& options);

  ListRow split(std::string_view line) const;
  ListRow pick(Cells cells) const;
  /// The headings of the columns that each mark a tag; empty for any other table.
  const Cells& tag_names() const { return tag_names_; }

 private:
  ListColumns(const Cells& header, const Cells& cells, const IsId& is_id, const ListOptions& options);

  bool has_path() const { return path_ < names_.size(); }
  std::vector<size_t> remaining_columns(bool as_is) const;
  /// Takes the columns that hold 0 or 1 as one tag each, if the table is of that kind.
  bool choose_tag_columns(const Cells& header, const Cells& cells, const ListOptions& options);
  /// For a table in which no column is named for the label.
  void choose_remaining_column(const Cells& header, const Cells& cells, bool as_is);

  Cells names_;
  char separator_ = ',';
  size_t path_;
  std::optional<size_t> label_;
  std::optional<size_t> split_;
  std::vector<size_t> tag_columns_;
  Cells tag_names_;
  std::vector<std::pair<size_t, std::string>> passed_over_;  ///< Columns whose first cell is no mark.
};

}  // namespace kiln::data
