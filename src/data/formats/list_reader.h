// Takes the text of a list row by row, past its titles and comments.
#pragma once

#include <vector>

#include "data/formats/list_columns.h"
#include "data/formats/list_images.h"
#include "data/text.h"

namespace kiln::data {

class ListReader {
 public:
  /// All of these must outlive it.
  ListReader(std::string_view text, const std::filesystem::path& list, const ListImages& images,
             const ListOptions& options);

  /// Throws an Error with the reason alone; `lines` says where.
  std::optional<ListRow> next();

  const Lines& lines() const { return lines_; }
  /// The lines above the first row, with their numbers.
  const std::vector<std::pair<int64_t, std::string>>& titles() const { return titles_; }
  bool has_rows() const { return in_rows_; }
  /// What the latest row's `marks` are numbers of.
  std::span<const std::string> tag_names() const {
    return columns_ ? columns_->tag_names() : std::span<const std::string>();
  }

 private:
  /// For a list with no header.
  ListRow split_bare(std::string_view line) const;
  bool names_a_file(std::string_view line) const;
  bool is_first_row(std::string_view line) const;
  ListRow split(std::string_view line);
  ListRow resolve(ListRow row, std::string_view line) const;

  Lines lines_;
  const ListImages& images_;
  const ListOptions& options_;
  bool is_json_;
  bool has_ids_ = true;  ///< Its paths lack their extensions.
  std::vector<std::pair<int64_t, std::string>> titles_;
  bool in_rows_ = false;
  bool has_split_a_row_ = false;
  std::optional<ListColumns> columns_;
};

}  // namespace kiln::data
