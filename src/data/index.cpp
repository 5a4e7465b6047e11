#include "data/index.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>
#include <random>
#include <utility>

#include "base/check.h"
#include "base/environment.h"
#include "data/bytes.h"
#include "data/warn.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

// Part of every key, so that a change to the columns or to what a scan finds makes old entries unused.
constexpr std::string_view kVersion = "2";

// A folder's modification time changes when an entry is added, removed or renamed.
uint64_t stamp_of(const fs::path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return 0;
  return hash_bytes(fmt::format("{} {} {}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec));
}

std::string key_of(const std::vector<fs::path>& sources) {
  uint64_t hash = hash_bytes(kVersion);
  for (const fs::path& source : sources) hash = hash_bytes(fs::absolute(source).string() + '\n', hash);
  return fmt::format("{:016x}", hash);
}

// It leaves no file behind.
class EntryLock {
 public:
  explicit EntryLock(const fs::path& entry) : path_(entry.string() + ".lock") {
    std::error_code ignored;
    fs::create_directories(entry.parent_path(), ignored);
    lock_.emplace(path_);
  }
  ~EntryLock() { ::unlink(path_.c_str()); }

 private:
  fs::path path_;
  std::optional<FileLock> lock_;
};

// Under a name of its own first, as the lock may not have kept other writers out.
void write_entry(const fs::path& entry, const std::function<void(AtomicFile&)>& write) {
  const fs::path own = fmt::format("{}.{:08x}", entry.string(), std::random_device()());
  AtomicFile file(own);
  write(file);
  file.commit();
  fs::rename(own, entry);
}

void for_each_column(auto& index, const auto& visit) {
  for (auto* table : {&index.paths, &index.classes, &index.warnings, &index.inputs}) {
    visit(table->text);
    visit(table->ends);
  }
  visit(index.extents);
  visit(index.labels);
  visit(index.stamps);
}

// Each column is its length in bytes, its hash and its memory.
void save(const Index& index, AtomicFile& file) {
  for_each_column(index, [&](const auto& column) {
    const std::string_view bytes(reinterpret_cast<const char*>(column.data()),
                                 column.size() * sizeof column[0]);
    std::string header;
    append_little_endian<uint64_t>(header, bytes.size());
    append_little_endian<uint64_t>(header, hash_bytes(bytes));
    file.write(header);
    file.write(bytes);
  });
}

std::optional<Index> load_if_current(const fs::path& entry) {
  Index index;
  try {
    const std::string file = read_file(entry);
    std::string_view rest = file;
    for_each_column(index, [&](auto& column) {
      require(rest.size() >= 16, "cut off");
      const std::string_view bytes = rest.substr(16, little_endian<uint64_t>(rest.data()));
      require(hash_bytes(bytes) == little_endian<uint64_t>(&rest[8]), "damaged");
      column.resize(bytes.size() / sizeof column[0]);
      bytes.copy(reinterpret_cast<char*>(column.data()), column.size() * sizeof column[0]);
      rest.remove_prefix(16 + bytes.size());
    });
  } catch (const Error&) {
    return std::nullopt;
  }
  for (size_t i = 0; i < index.stamps.size(); ++i) {
    if (stamp_of(index.inputs[i]) != index.stamps[i]) return std::nullopt;
  }
  return index.stamps.empty() ? std::nullopt : std::optional(std::move(index));
}

}  // namespace

void Index::depends_on(const fs::path& path) {
  inputs.push_back(fs::absolute(path).native());
  stamps.push_back(stamp_of(path));
}

Cache::Cache(fs::path folder) : folder_(folder.empty() ? cache_home() / "kiln" : std::move(folder)) {}

Index Cache::index(const std::vector<fs::path>& sources, const std::function<Index()>& build,
                   bool as_is) const {
  const fs::path entry = folder_ / (key_of(sources) + (as_is ? ".as-is.index" : ".index"));
  const EntryLock lock(entry);
  std::optional<Index> stored = load_if_current(entry);
  Index index = stored ? std::move(*stored) : build();
  if (!stored && index.labels.size() >= kMinImages) {
    try {
      write_entry(entry, [&](AtomicFile& file) { save(index, file); });
    } catch (const Error& error) {
      warn_on_first_rank("the index will be built again next time; set --cache-dir ({})", error.what());
    }
  }
  for (size_t i = 0; i < index.warnings.size(); ++i) warn_on_first_rank("{}", index.warnings[i]);
  return index;
}

fs::path Cache::derived_file(const fs::path& source, const std::function<void(AtomicFile&)>& write) const {
  fs::path entry = folder_ / fmt::format("{}-{:016x}", key_of({source}), stamp_of(source));
  const EntryLock lock(entry);
  if (std::error_code ignored; fs::exists(entry, ignored)) return entry;
  require(::access(folder_.c_str(), W_OK) == 0, "the cache folder {} is not writable; set --cache-dir",
          folder_.string());
  write_entry(entry, write);
  return entry;
}

}  // namespace kiln::data
