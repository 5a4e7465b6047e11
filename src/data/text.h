// Names and labels as they appear in folders, archives and text files.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::data {

std::string lowercase(std::string_view text);
std::string uppercase(std::string_view text);
bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words);
/// What lies between the separators, without the empty parts.
std::vector<std::string_view> parts_of(std::string_view text, std::string_view separators);
std::string_view trim(std::string_view text, std::string_view characters = " \t\r\n");

bool is_ascii(std::string_view text);
/// Throws an Error that shows the text and names the cure.
void require_utf8(std::string_view text);
/// Unicode's NFC, by which names are compared, and NFD, in which macOS stores them. Other bytes stay as they
/// are.
std::string composed(std::string_view text);
std::string decomposed(std::string_view text);

inline constexpr std::array<std::string_view, 10> kImageExtensions{
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"};

/// In lower case and with its dot; empty if the last part of the path has none.
std::string extension_of(std::string_view path);
bool has_image_extension(std::string_view path);

/// Whether one part of a path is a dot file or the litter of a macOS archive.
bool is_hidden(std::string_view name);

/// A whole number of up to nine digits, which a spreadsheet or NumPy may have written as "3.0" or "3e+00".
std::optional<int32_t> parse_label(std::string_view text);

/// The start of `text`, safe to show in a message.
std::string excerpt(std::string_view text);

/// Splits text at LF, CRLF or CR.
class Lines {
 public:
  explicit Lines(std::string_view text) : rest_(text) {}

  std::optional<std::string_view> next();
  /// Of the line last returned, from 1.
  int64_t number() const { return number_; }
  size_t bytes_left() const { return rest_.size(); }

 private:
  std::string_view rest_;
  int64_t number_ = 0;
};

}  // namespace kiln::data
