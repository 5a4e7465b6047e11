#pragma once

#include <filesystem>
#include <string_view>

namespace kiln::cli {

/// How to tell a file that an output may replace: by its name, or by how it begins. Either may be empty.
struct OutputKind {
  std::string_view extension;
  std::string_view beginning = {};
};

/// Before the work, so that a mistyped path costs no time and no data: refuses one that cannot be written, or
/// that holds a file of another kind. An empty path asks for no output.
void check_output(std::string_view flag, const std::filesystem::path& path, OutputKind kind);

bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b);

}  // namespace kiln::cli
