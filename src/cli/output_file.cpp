#include "cli/output_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/check.h"
#include "base/checksum.h"
#include "base/file.h"
#include "cli/command.h"
#include "data/text.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

// Names that promise a format. Any other, such as .txt or .out, may hold what it is given.
constexpr std::array kFormats{".csv", ".tsv", ".xlsx", ".html", ".json",        ".toml", ".svg", ".pdf",
                              ".png", ".jpg", ".jpeg", ".gif",  ".safetensors", ".npy",  ".onnx"};

bool has_mark(const fs::path& path, const std::string& mark) {
  constexpr size_t kNear = 16 << 10;  // Past a page's style sheet.
  std::string start(kNear + mark.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.find(mark) != std::string::npos;
}

std::string big_endian(uint32_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16), static_cast<char>(value >> 8),
          static_cast<char>(value)};
}

}  // namespace

void check_output(std::string_view flag, const fs::path& path, const OutputKind& kind) {
  if (path.empty() || is_stream(path)) return;
  const std::string extension(data::extension_of(path.native()));
  if (!kind.extension.empty() && extension != kind.extension && std::ranges::count(kFormats, extension) > 0) {
    throw UsageError(fmt::format("{} writes a {} file, and {} is named as another kind of file", flag,
                                 kind.extension, path.string()));
  }
  require(!fs::is_directory(path), "{} names the folder {}, and needs a file", flag, path.string());
  if (fs::exists(path) && !fs::is_empty(path) && !has_mark(path, kind.mark)) {
    throw UsageError(fmt::format(
        "{} would overwrite {}, which is another kind of file than it writes; remove it, or name a new one",
        flag, path.string()));
  }
  const AtomicFile trial(path);
}

OutputKind png_kind(std::string_view command) {
  return {".png", fmt::format("tEXtSoftware{}kiln {}", '\0', command)};
}

std::string marked_png(std::string png, std::string_view command) {
  constexpr size_t kAfterHeader = 33;
  const std::string chunk = png_kind(command).mark;  // Its type, and then its data.
  return png.insert(kAfterHeader, big_endian(chunk.size() - 4) + chunk +
                                      big_endian(checksum(std::as_bytes(std::span(chunk)))));
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return !a.empty() && !b.empty() &&
         (fs::equivalent(a, b, absent) ||
          fs::absolute(a).lexically_normal() == fs::absolute(b).lexically_normal());
}

}  // namespace kiln::cli
