// How a resumed run knows its data.
#include "data/fingerprint.h"

#include <algorithm>
#include <atomic>
#include <filesystem>

#include "base/check.h"
#include "data/bytes.h"
#include "data/split.h"
#include "data/subset.h"
#include "data/text.h"
#include "data/workers.h"
#include "kiln/dataset.h"

namespace kiln::data {
namespace {

constexpr uint64_t kMaxBytesRead = 1'000'000'000;
constexpr int64_t kMaxImagesRead = 200'000;
constexpr int64_t kImagesPerBlock = 1024;

// Each block of images is hashed alone, so that the result does not depend on the number of threads.
uint64_t hash_in_blocks(const Source& source, const auto& hash_image) {
  std::vector<uint64_t> blocks((source.size() + kImagesPerBlock - 1) / kImagesPerBlock);
  parallel_for(std::ssize(blocks), choose_workers(0), [&](int /*worker*/, int64_t block) {
    std::string buffer;
    for (int64_t i = block * kImagesPerBlock; i < std::min((block + 1) * kImagesPerBlock, source.size()); ++i)
      blocks[block] = hash_image(i, buffer, blocks[block]);
  });
  std::string all;
  for (const uint64_t block : blocks) append_little_endian(all, block);
  return hash_bytes(all);
}

// Without the folders that it shares with `other`, which say where the set is.
std::string_view name_apart_from(std::string_view name, std::string_view other) {
  const size_t shared = std::ranges::mismatch(name, other).in1 - name.begin();
  return name.substr(name.substr(0, shared).rfind('/') + 1);
}

// 0 for a missing file, and for an image in a user's own store.
uint64_t stored_bytes(const Source& source, int64_t index, const std::string& name) {
  if (const auto* subset = dynamic_cast<const Subset*>(&source))
    return stored_bytes(subset->whole(), subset->in_whole(index), name);
  const auto* split = dynamic_cast<const Split*>(&source);
  if (const std::optional<uint64_t> bytes = split != nullptr ? split->record_bytes(index) : std::nullopt)
    return *bytes;
  std::error_code absent;
  const uint64_t bytes = std::filesystem::file_size(name, absent);
  return absent ? 0 : bytes;
}

uint64_t hash_image(const Source& source, int64_t index, std::string& buffer, uint64_t hash) {
  try {
    return hash_bytes(source.read(index, buffer), hash);
  } catch (const Error&) {
    return hash_bytes("unreadable", hash);
  }
}

bool is_small(const Source& source, uint64_t bytes) {
  return bytes <= kMaxBytesRead && source.size() <= kMaxImagesRead;
}

}  // namespace

uint64_t fingerprint(const Source& source) {
  constexpr int64_t kImages = 8;
  uint64_t hash = hash_bytes(std::to_string(source.size()));
  if (const std::optional<uint64_t> annotations = source.annotations_hash())
    hash = hash_bytes(std::to_string(*annotations), hash);
  std::string buffer;
  for (int64_t i = 0; i < source.size(); ++i) {
    append_little_endian<uint32_t>(buffer, source.label(i));
    if (buffer.size() < 4096 && i + 1 < source.size()) continue;
    hash = hash_bytes(buffer, hash);
    buffer.clear();
  }
  for (int64_t i = 0; i < kImages && source.size() > 0; ++i)
    hash = hash_image(source, source.size() * i / kImages, buffer, hash);
  return hash;
}

uint64_t content_fingerprint(const Source& source) {
  const bool is_in_memory = source.raw_shape().has_value();
  const std::string first = source.size() > 0 ? source.name(0) : "";
  std::atomic<uint64_t> total = 0;
  const uint64_t listing = hash_in_blocks(source, [&](int64_t i, std::string& entry, uint64_t hash) {
    entry.clear();
    append_little_endian<uint32_t>(entry, source.label(i));
    if (is_in_memory) return hash_bytes(entry, hash);
    const std::string name = source.name(i);
    const uint64_t bytes = stored_bytes(source, i, name);
    total += bytes;
    append_little_endian(entry, bytes);
    entry += composed(name_apart_from(name, first));
    return hash_bytes(entry, hash);
  });

  // Only their bytes tell cat/1.bmp and dog/1.bmp apart, so a set that is small enough is read.
  const auto hash_next = [&](int64_t i, std::string& buffer, uint64_t hash) {
    return hash_image(source, i, buffer, hash);
  };
  const uint64_t contents = is_small(source, total) ? hash_in_blocks(source, hash_next) : 0;
  return hash_bytes(fmt::format("{} {} {}", listing, contents, source.annotations_hash().value_or(0)));
}

uint64_t images_fingerprint(const Source& source) {
  std::atomic<uint64_t> total = 0;
  std::atomic<uint64_t> sum = 0;
  const int workers = choose_workers(0);
  parallel_for(source.raw_shape() ? 0 : source.size(), workers, [&](int /*worker*/, int64_t i) {
    const uint64_t bytes = stored_bytes(source, i, source.name(i));
    total += bytes;
    sum += hash_bytes(std::to_string(bytes));
  });
  parallel_for(is_small(source, total) ? source.size() : 0, workers, [&](int /*worker*/, int64_t i) {
    std::string buffer;
    sum += hash_image(source, i, buffer, 0);
  });
  return sum;
}

bool SplitFingerprint::still_holds(const SplitFingerprint& now) const {
  const bool is_repair = held_names == now.held_names && all_images != now.all_images;
  return held_names == 0 || held_images == now.held_images || is_repair;
}

SplitFingerprint split_fingerprint(uint64_t kept_images, const Source& held) {
  const uint64_t held_images = images_fingerprint(held);
  uint64_t names = 0;
  for (int64_t i = 0; i < held.size(); ++i)
    names += hash_bytes(std::filesystem::path(held.name(i)).filename().native());
  return {kept_images + held_images, held_images, names};
}

}  // namespace kiln::data
