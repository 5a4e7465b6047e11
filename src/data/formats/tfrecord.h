// TFRecord files of tf.Example messages, with the keys of TensorFlow's ImageNet scripts.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace kiln::data {

/// ImageNet's scripts keep 0 for a background class.
inline constexpr int kFirstTfRecordLabel = 1;

struct Example {
  std::optional<std::string_view> image;  ///< image/encoded
  std::optional<int64_t> label;           ///< image/class/label
  std::string_view class_name;            ///< image/class/text; written only.
  std::string_view file_name;             ///< image/filename; written only.
};

std::string serialize(const Example& example);

/// The payload with its length and the two checksums.
std::string frame_record(std::string_view payload);

/// Whether the file, plain or gzipped, begins with a record's header.
bool starts_with_record(const std::filesystem::path& path);

}  // namespace kiln::data
