// How one line of a list file divides into a path and a label. Failures throw an Error with the reason.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace kiln::data {

inline constexpr std::string_view kListSeparators = " \t,;|";

struct ListRow {
  std::string path;
  std::string label;  ///< Empty if there is none.
};

/// Whether a name with an image's extension ends anywhere in the line.
bool mentions_image(std::string_view line);

/// A path, a separator and a label. Either may hold spaces, and the path other separators too.
ListRow split_pair(std::string_view line);

/// The layout of a list that has more columns than the two, or the label first.
class ListColumns {
 public:
  /// Empty if the list is one of pairs, or `header` is only a title.
  static std::optional<ListColumns> find(std::string_view header, std::string_view first_row);

  ListRow split(std::string_view line) const;

 private:
  ListColumns() = default;

  char separator_ = ',';
  size_t count_ = 0;
  size_t path_ = 0;
  size_t label_ = 0;
};

}  // namespace kiln::data
