#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/classes.h"
#include "data/image.h"
#include "kiln/dataset.h"
#include "support/support.h"

namespace kiln::data {

using testing::fails_with;
using Bytes = std::vector<uint8_t>;
using Numbers = std::vector<int32_t>;

Bytes noise(ImageShape shape, uint64_t seed);
/// A small PNG file that differs with the seed.
std::string png(uint64_t seed);
std::string gzip(std::string_view bytes);
std::string big_endian_bytes(uint32_t value);

Numbers labels_of(const Source& source);
std::string bytes_of(const Source& source, int64_t index);

/// What `action` writes to standard error.
std::string messages_of(const std::function<void()>& action);
int count_in(std::string_view text, std::string_view part);
int64_t heap_bytes_in_use();

/// A test with a folder of its own, which paths are relative to.
class WithFiles : public ::testing::Test {
 protected:
  /// Makes the folders above the file too, and returns its full path.
  std::string put(const std::string& path, std::string_view bytes) const;
  void put_images(const std::vector<std::string>& paths) const;
  std::string at(const std::string& path) const { return folder_ / path; }

  DatasetOptions options_for(const std::string& path, DatasetOptions options = {}) const;
  Dataset open(const std::string& path, const DatasetOptions& options = {}) const;

 private:
  testing::TempDir folder_;
  testing::TempDir cache_;
};

}  // namespace kiln::data
