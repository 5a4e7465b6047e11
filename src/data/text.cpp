#include "data/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <memory>

#include "base/check.h"
#include "data/bytes.h"

namespace kiln::data {
namespace {

// Empty if the text is not UTF-8.
std::optional<std::string> normalized(std::string_view text, utf8proc_option_t form) {
  if (is_ascii(text)) return std::string(text);
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(as_bytes(text), std::ssize(text), &bytes, form);
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(bytes, &std::free);
  return size < 0 ? std::nullopt : std::optional(std::string(bytes, bytes + size));
}

}  // namespace

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

std::string uppercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return result;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

std::vector<std::string_view> parts_of(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; (start = text.find_first_not_of(separators, start)) != std::string_view::npos;) {
    parts.push_back(text.substr(start, text.find_first_of(separators, start) - start));
    start += parts.back().size();
  }
  return parts;
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

void require_utf8(std::string_view text) {
  if (is_ascii(text) || normalized(text, UTF8PROC_COMPOSE)) return;
  std::string shown = excerpt(text);
  std::ranges::replace_if(
      shown, [](unsigned char c) { return c >= 0x80; }, '?');
  fail("'{}' is not UTF-8, but in an encoding such as Windows-1252 or Latin-1; save it as UTF-8", shown);
}

std::string composed(std::string_view text) {
  return normalized(text, UTF8PROC_COMPOSE).value_or(std::string(text));
}

std::string decomposed(std::string_view text) {
  return normalized(text, UTF8PROC_DECOMPOSE).value_or(std::string(text));
}

std::string_view trim(std::string_view text, std::string_view characters) {
  const size_t first = text.find_first_not_of(characters);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(characters) + 1 - first);
}

std::string extension_of(std::string_view path) {
  const size_t dot = path.find_last_of("./");
  return dot == std::string_view::npos || path[dot] == '/' ? "" : lowercase(path.substr(dot));
}

bool has_image_extension(std::string_view path) {
  return std::ranges::find(kImageExtensions, extension_of(path)) != kImageExtensions.end();
}

bool is_hidden(std::string_view name) {
  return (name.starts_with('.') && name != "." && name != "..") || name == "__MACOSX";
}

std::optional<int32_t> parse_label(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  // "1e3" is more likely a name.
  const bool has_bare_exponent = text.find_first_of("eE") != std::string_view::npos &&
                                 text.find_first_of(".+") == std::string_view::npos;
  if (text.empty() || has_bare_exponent) return std::nullopt;
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_number = error == std::errc() && end == text.data() + text.size();
  if (!is_number || value != std::floor(value) || std::abs(value) >= 1e9) return std::nullopt;
  return static_cast<int32_t>(value);
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLength = 120;
  std::string shown(text.substr(0, kLength));
  std::ranges::replace_if(
      shown, [](char c) { return static_cast<unsigned char>(c) < ' ' && c != '\t'; }, '?');
  return text.size() > kLength ? shown + "..." : shown;
}

std::optional<std::string_view> Lines::next() {
  if (rest_.empty()) return std::nullopt;
  const auto end = std::ranges::find_if(rest_, [](char c) { return c == '\n' || c == '\r'; });
  const std::string_view line(rest_.begin(), end);
  rest_.remove_prefix(line.size());
  if (rest_.starts_with('\r')) rest_.remove_prefix(1);
  if (rest_.starts_with('\n')) rest_.remove_prefix(1);
  ++number_;
  return line;
}

}  // namespace kiln::data
