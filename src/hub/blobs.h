// The hub names a file by its hash: SHA-256 for a large one, and git's SHA-1 for a small one.
#pragma once

#include <filesystem>
#include <string_view>

namespace kiln::hub {

/// Whether it is either, in hexadecimal, and so also safe as the name of a file.
bool is_hash(std::string_view text);

/// False too if there is no such file.
bool has_hash(const std::filesystem::path& file, std::string_view hash);

}  // namespace kiln::hub
