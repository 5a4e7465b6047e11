// How one line of a list file divides into a path and a label. Failures throw an Error with the reason.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/roles.h"

namespace kiln::data {

inline constexpr std::string_view kListSeparators = " \t,;|";

struct ListRow {
  std::string path;
  std::string label = {};          ///< Empty if there is none.
  std::optional<Role> split = {};  ///< If the list has a column of them.
  /// In place of `label`, if the table has a column for each tag: the numbers of those that are set.
  std::vector<int> marks = {};
};

/// Whether a name with an image's extension ends anywhere in the line.
bool mentions_image(std::string_view line);

/// A path, a separator and a label. Either may hold spaces, and the path other separators too.
ListRow split_pair(std::string_view line);

/// Likewise, but the label is all that follows the path.
ListRow split_after_path(std::string_view line);

}  // namespace kiln::data
