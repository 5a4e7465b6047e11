#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace kiln {

/// The whole file. Throws an Error that names it.
std::string read_file(const std::filesystem::path& path);

/// A UTF-8 text file, without its byte-order mark. UTF-16 is refused by name.
std::string read_text(const std::filesystem::path& path);

/// A device, a FIFO, or wherever standard output or standard error goes. It can be written, but not replaced.
bool is_stream(const std::filesystem::path& path);

/// Writes a file that readers, and a restart after a crash, see whole or not at all.
/// Until `commit` returns, whatever was at the path is untouched. A symbolic link stays, and its target is
/// written. A stream is written as it is.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit();

 private:
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path target_;  ///< Empty for a stream.
  std::filesystem::path partial_;
  int descriptor_ = -1;
};

/// Keeps other processes that lock the same file waiting. It is for saving work, so where the file system
/// cannot lock, everyone goes ahead.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  int descriptor_;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace kiln
