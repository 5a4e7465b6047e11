#include <algorithm>
#include <charconv>
#include <optional>

#include "data/bytes.h"
#include "data/formats/stores.h"
#include "data/formats/tar_samples.h"
#include "data/text.h"

namespace kiln::data {
namespace {

constexpr uint64_t kBlock = 512;
// For a long path, a pax header or a label.
constexpr uint64_t kMaxTextBytes = 1 << 16;

struct Member {
  std::string path;
  char type;
  uint64_t offset;
  uint64_t size;

  bool is_file() const { return type == '0' || type == '\0' || type == '7'; }
  bool is_folder() const { return type == '5'; }
};

std::string_view up_to_nul(std::string_view field) { return field.substr(0, field.find('\0')); }

std::optional<uint64_t> parse_number(std::string_view digits, int base) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(value) : std::nullopt;
}

std::optional<uint64_t> parse_octal(std::string_view field) {
  return parse_number(trim(up_to_nul(field)), 8);
}

// The checksum counts its own field as spaces.
bool has_valid_checksum(std::string_view header) {
  uint64_t sum = 0;
  for (size_t i = 0; i < kBlock; ++i) sum += i >= 148 && i < 156 ? ' ' : as_bytes(header)[i];
  return parse_octal(header.substr(148, 8)) == sum;
}

// Pax records are "LENGTH KEY=VALUE\n", where the length covers the whole record.
std::string pax_path(std::string_view records) {
  std::string path;
  while (!records.empty()) {
    const size_t space = records.find(' ');
    const uint64_t length = parse_number(records.substr(0, space), 10).value_or(0);
    require(space < length && space + 1 < length && length <= records.size(), "a pax header is damaged");
    const std::string_view record = records.substr(space + 1, length - space - 2);
    if (record.starts_with("path=")) path = record.substr(5);
    records.remove_prefix(length);
  }
  return path;
}

// Reads ustar, GNU and pax archives.
class TarReader {
 public:
  explicit TarReader(const InputFile& file) : file_(file) {}

  std::optional<Member> next() {
    std::string long_path;
    while (std::optional<Member> member = next_header()) {
      if (member->type == 'L') {
        long_path = up_to_nul(text_of(*member));
      } else if (member->type == 'x') {
        long_path = pax_path(text_of(*member));
      } else if (member->type != 'g' && member->type != 'K') {
        if (!long_path.empty()) member->path = long_path;
        return member;
      }
    }
    return std::nullopt;
  }

  std::string_view text_of(const Member& member) {
    require(member.size <= kMaxTextBytes, "{} has {} bytes, too many for a name or a label",
            excerpt(member.path), member.size);
    return file_.read(member.offset, member.size, buffer_);
  }

 private:
  std::optional<Member> next_header() {
    const std::string_view header = file_.read(offset_, kBlock, buffer_);
    if (header.find_first_not_of('\0') == std::string_view::npos) return std::nullopt;
    const std::optional<uint64_t> size = parse_octal(header.substr(124, 12));
    if (!size || !has_valid_checksum(header)) {
      fail("no tar header at byte {}: the file is damaged, compressed or not a tar archive", offset_);
    }
    Member member{std::string(up_to_nul(header.substr(0, 100))), header[156], offset_ + kBlock, *size};
    const std::string_view prefix = up_to_nul(header.substr(345, 155));
    if (up_to_nul(header.substr(257, 6)) == "ustar" && !prefix.empty()) {
      member.path = fmt::format("{}/{}", prefix, member.path);
    }
    require(member.size <= file_.size() - member.offset,
            "cut off: {} needs {} bytes at byte {}, but the file ends at {}", excerpt(member.path),
            member.size, member.offset, file_.size());
    offset_ = member.offset + (member.size + kBlock - 1) / kBlock * kBlock;
    return member;
  }

  const InputFile& file_;
  uint64_t offset_ = 0;
  std::string buffer_;
};

bool has_hidden_part(const std::filesystem::path& path) {
  return std::any_of(path.begin(), path.end(), [](const auto& part) { return is_hidden(part.native()); });
}

Index scan(const InputFile& file, bool as_is) {
  std::vector<TarEntry> entries;
  TarReader tar(file);
  while (const std::optional<Member> member = tar.next()) {
    if (member->is_folder() || has_hidden_part(member->path)) continue;
    if (has_image_extension(member->path)) {
      require(member->is_file(), "{} is a link; make the archive with tar --dereference --hard-dereference",
              excerpt(member->path));
      naming(excerpt(member->path), [&] { check_image_bytes(member->size); });
      entries.push_back({member->path, {member->offset, static_cast<uint32_t>(member->size)}, std::nullopt});
    } else if (extension_of(member->path) == ".cls") {
      const std::string_view text = trim(tar.text_of(*member));
      const std::optional<int32_t> label = parse_label(text);
      if (!label) {
        fail("{} holds '{}', not a class number{}", excerpt(member->path), excerpt(text),
             parts_of(text, " ,\n").size() > 1 ? "; multi-label data must be a list" : "");
      }
      entries.push_back({member->path, {}, label});
    }
  }
  return index_of_samples(entries, as_is);
}

}  // namespace

std::unique_ptr<Split> read_tars(const Paths& shards, const Cache& cache, bool as_is) {
  const auto scan_shard = [&](const InputFile& file) { return scan(file, as_is); };
  return std::make_unique<ShardSplit>(shards, shards, index_shards(shards, shards, cache, as_is, scan_shard),
                                      0);
}

}  // namespace kiln::data
