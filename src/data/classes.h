// From the labels that files hold to the indices of a model's outputs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/split.h"
#include "kiln/dataset.h"

namespace kiln::data {

inline constexpr int kMaxClasses = 1'000'000;

/// The class file that names the labels of the shards beside it.
inline constexpr std::string_view kShardClassFile = "classes.txt";

/// One name a line. Blank lines, and a first line that only says "class" or the like, are skipped.
Classes read_class_file(const std::filesystem::path& path);
std::string format_class_file(const Classes& classes);

/// "0", "1", ...: the classes of data, or of a model, that has no names.
Classes numbered_classes(int count);
bool are_numbered(const Classes& classes);

/// The classes that a training split has by itself. `offset` is the number of the first class.
Classes own_classes(Split& split, std::optional<int> offset);

/// Turns the split's labels into indices into `classes`, and refuses those that have no place there.
void assign_classes(Split& split, const Classes& classes, std::optional<int> offset);

}  // namespace kiln::data
