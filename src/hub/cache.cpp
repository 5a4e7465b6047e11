// The layout is that of huggingface_hub:
//
//   models--OWNER--NAME/refs/main                 the commit
//   models--OWNER--NAME/blobs/HASH                a file's bytes; HASH.incomplete while they come
//   models--OWNER--NAME/snapshots/COMMIT/FILE     a link to them
//   .locks/models--OWNER--NAME/HASH.lock
#include "hub/cache.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "base/check.h"
#include "base/console.h"
#include "base/environment.h"
#include "base/file.h"
#include "hub/blobs.h"
#include "hub/client.h"

namespace kiln::hub {
namespace {

namespace fs = std::filesystem;

// A Dockerfile or an .env file leaves the tilde as it is.
fs::path expanded(const std::string& path) {
  return path.starts_with("~/") ? environment_variable({"HOME"}) + path.substr(1) : path;
}

fs::path hub_cache() {
  const std::string named = environment_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  if (!named.empty()) return expanded(named);
  const std::string home = environment_variable({"HF_HOME"});
  return (home.empty() ? cache_home() / "huggingface" : expanded(home)) / "hub";
}

bool is_offline() {
  std::string value = environment_variable({"HF_HUB_OFFLINE"});
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::toupper(c); });
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

// A cache that was copied without its links has no hashes to check.
bool is_sound(const fs::path& file) {
  return fs::is_symlink(file) ? has_hash(file, fs::read_symlink(file).filename().native()) : fs::exists(file);
}

std::optional<fs::path> sound_snapshot(const fs::path& folder, const std::vector<std::string>& files) {
  if (!fs::exists(folder / "refs/main")) return std::nullopt;
  const fs::path snapshot = folder / "snapshots" / read_file(folder / "refs/main").substr(0, 40);
  const bool has_all =
      std::ranges::all_of(files, [&](const std::string& file) { return is_sound(snapshot / file); });
  return has_all ? std::optional(snapshot) : std::nullopt;
}

void store(const Client& client, const RemoteFile& file, const fs::path& folder) {
  const fs::path blob = folder / "blobs" / file.hash;
  const fs::path link = folder / "snapshots" / file.commit / file.name;
  const fs::path locks = folder.parent_path() / ".locks" / folder.filename();
  for (const fs::path& path : {blob.parent_path(), link.parent_path(), folder / "refs", locks})
    fs::create_directories(path);
  const FileLock lock(locks / (file.hash + ".lock"));
  if (!has_hash(blob, file.hash)) {
    const fs::path partial = blob.string() + ".incomplete";
    client.download(file, partial);
    fs::rename(partial, blob);
  }
  if (is_sound(link)) return;
  fs::remove(link);
  fs::create_symlink(fs::path("../../blobs") / file.hash, link);
}

fs::path download_snapshot(const std::string& repository, const std::vector<std::string>& files,
                           const fs::path& folder) {
  const Client client;
  std::string commit;
  for (const std::string& name : files) {
    const RemoteFile file = client.describe(repository, name);
    require(commit.empty() || commit == file.commit, "it has changed meanwhile; try again");
    commit = file.commit;
    store(client, file, folder);
  }
  const FileLock lock(folder.parent_path() / ".locks" / folder.filename() / "main.lock");
  write_file(folder / "refs/main", commit);
  return folder / "snapshots" / commit;
}

}  // namespace

fs::path cached_snapshot(const std::string& repository, const std::vector<std::string>& files) {
  const size_t slash = repository.find('/');
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  require(std::ranges::all_of(repository.substr(slash + 1), is_plain), "'{}' is not the name of any weights",
          repository);
  const fs::path folder =
      fs::absolute(hub_cache()) / ("models--" + std::string(repository).replace(slash, 1, "--"));
  try {
    if (std::optional<fs::path> snapshot = sound_snapshot(folder, files)) return std::move(*snapshot);
    require(!is_offline(), "HF_HUB_OFFLINE is set, and {} does not hold it whole, with {}",
            folder.parent_path().string(), fmt::join(files, " and "));
    console::info("Fetching {} into {}", repository, folder.parent_path().string());
    return download_snapshot(repository, files, folder);
  } catch (const fs::filesystem_error& error) {
    fail("cannot keep {} in {}: {}; HF_HOME names another place", repository, error.path1().string(),
         error.code().message());
  } catch (const Error& error) {
    fail("cannot fetch {}: {}", repository, error.what());
  }
}

}  // namespace kiln::hub
