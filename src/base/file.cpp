#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <utility>

#include "base/check.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

int standard_descriptor_of(const fs::path& path) {
  struct stat named = {};
  if (::stat(path.c_str(), &named) != 0) return -1;
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat open = {};
    if (::fstat(descriptor, &open) == 0 && open.st_dev == named.st_dev && open.st_ino == named.st_ino)
      return descriptor;
  }
  return -1;
}

// Unlike fs::canonical, it follows a link to a file that does not exist yet.
fs::path final_target(const fs::path& path) {
  constexpr int kMaxLinks = 40;
  fs::path target = path;
  std::error_code absent;
  for (int links = 0; fs::is_symlink(target, absent); ++links) {
    require(links < kMaxLinks, "cannot write {}: {}", path.string(), std::strerror(ELOOP));
    target = target.parent_path() / fs::read_symlink(target);
  }
  return target;
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error) fail("cannot read {}: {}", path.string(), error.message());
  std::string bytes(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), static_cast<std::streamsize>(size))) {
    fail("cannot read {}: {}", path.string(), std::strerror(errno));
  }
  return bytes;
}

std::string read_text(const std::filesystem::path& path) {
  std::string text = read_file(path);
  require(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"), "{} is UTF-16; save it as UTF-8",
          path.string());
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

bool is_stream(const fs::path& path) {
  std::error_code absent;
  return fs::is_other(path, absent) || standard_descriptor_of(path) >= 0;
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  if (const int standard = standard_descriptor_of(path_); standard >= 0) {
    std::fflush(nullptr);  // What has been printed comes first.
    descriptor_ = ::dup(standard);
  } else if (is_stream(path_)) {
    descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    target_ = final_target(path_);
    partial_ = target_.string() + ".partial";
    descriptor_ = ::open(partial_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  }
  check(descriptor_ >= 0);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!partial_.empty()) ::unlink(partial_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    check(written >= 0);
    bytes.remove_prefix(written);
  }
}

void AtomicFile::commit() {
  if (target_.empty()) return check(::close(std::exchange(descriptor_, -1)) == 0);
  check(::fsync(descriptor_) == 0);
  check(::close(std::exchange(descriptor_, -1)) == 0);
  check(::rename(partial_.c_str(), target_.c_str()) == 0);
  partial_.clear();
  // The new name survives a power cut only once its folder is synced, which not every file system can do.
  descriptor_ = ::open(fs::absolute(target_).parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ >= 0) ::fsync(descriptor_);
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) fail("cannot write {}: {}", path_.string(), std::strerror(errno));
}

FileLock::FileLock(const fs::path& path)
    : descriptor_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0) ::flock(descriptor_, LOCK_EX);
}

FileLock::~FileLock() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace kiln
