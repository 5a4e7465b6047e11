// Recognises what a path holds, from names and at most a few leading bytes.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace kiln::data {

enum class Format { folder, list, idx, cifar, tar, tfrecord };

struct Location {
  Format format;
  std::vector<std::filesystem::path> paths;  ///< Several only for shards and CIFAR batches.
};

struct Layout {
  Location main;  ///< The training split, or the only one.
  std::optional<Location> validation;

  const Location& for_evaluation() const { return validation ? *validation : main; }
};

/// `path` is a file, a folder or a wildcard pattern. Throws an Error if it holds no data that kiln reads.
Layout find_layout(const std::string& path);

}  // namespace kiln::data
