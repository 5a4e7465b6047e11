#include "train/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "base/check.h"
#include "base/file.h"
#include "base/log.h"

namespace kiln::train {
namespace {

namespace fs = std::filesystem;

// A checkpoint that is whole on the disk, and has yet to take the place of the last one.
constexpr int kIncoming = -1;
constexpr const char* kBest = "best.safetensors";
constexpr const char* kFinished = "finished";

}  // namespace

RunFolder::RunFolder(fs::path path, int kept) : path_(std::move(path)), kept_(kept) {
  std::error_code error;
  fs::create_directories(path_, error);
  require(!error, "cannot create --output {}: {}", path_.string(), error.message());
  lock_ = ::open((path_ / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  require(lock_ >= 0, "cannot write to --output {}: {}", path_.string(), std::strerror(errno));
  // The kernel drops the lock with the process, so a killed job leaves nothing stale.
  if (::flock(lock_, LOCK_EX | LOCK_NB) == 0) return;
  if (errno == EWOULDBLOCK) {
    ::close(lock_);
    fail("another job is using --output {}; stop it or choose another folder", path_.string());
  }
  log::warn("cannot lock {} against other jobs: {}", path_.string(), std::strerror(errno));
}

RunFolder::~RunFolder() {
  if (writing_.valid()) writing_.wait();
  ::close(lock_);
}

fs::path RunFolder::checkpoint(int age) const {
  if (age == kIncoming) return path_ / "next.safetensors";
  return path_ / (age == 0 ? "last.safetensors" : fmt::format("last.{}.safetensors", age));
}

std::vector<int> RunFolder::checkpoint_ages() const {
  std::vector<int> ages;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    const std::string number = entry.path().stem().extension().string();
    const int age = entry.path() == checkpoint(kIncoming) ? kIncoming
                    : number.empty()                      ? 0
                                                          : std::atoi(&number[1]);
    if (entry.path() == checkpoint(age)) ages.push_back(age);
  }
  std::ranges::sort(ages);
  return ages;
}

std::optional<StoredCheckpoint> RunFolder::newest_checkpoint() const {
  if (fs::exists(checkpoint(kIncoming))) rotate();
  std::vector<std::pair<fs::path, std::string>> damaged;
  for (const int age : checkpoint_ages()) {
    StoredCheckpoint stored{checkpoint(age).string(), read_file(checkpoint(age))};
    try {
      io::parse_safetensors(stored.bytes, stored.name);
    } catch (const Error& error) {
      damaged.emplace_back(stored.name, error.what());
      continue;
    }
    for (const auto& [path, reason] : damaged) {
      // Out of the rotation, where it would push a good checkpoint off the end.
      fs::rename(path, path.string() + ".damaged");
      log::warn("{}; falling back to {}", reason, stored.name);
    }
    if (age > 0) write_file(checkpoint(0), stored.bytes);
    return stored;
  }
  if (!damaged.empty())
    fail("{}, and there is no older checkpoint to fall back to; remove it to go on without",
         damaged[0].second);
  // A fresh start would overwrite it.
  const fs::path best = path_ / kBest;
  return fs::exists(best) ? std::optional(StoredCheckpoint{best, read_file(best)}) : std::nullopt;
}

// A kill between any two of these renames leaves the newest whole checkpoint first in the order of ages.
void RunFolder::rotate() const {
  const std::vector<int> ages = checkpoint_ages();
  for (const int age : ages | std::views::reverse) {
    if (age + 1 < kept_) {
      fs::rename(checkpoint(age), checkpoint(age + 1));
    } else if (age > 0) {
      fs::remove(checkpoint(age));
    }
  }
}

void RunFolder::begin(const report::RunRecord& record) const {
  fs::remove(path_ / kFinished);
  report::write_record(path_, record);
}

void RunFolder::write_log(const std::vector<LogRow>& history) const { report::write_log(path_, history); }

void RunFolder::mark_finished() const { write_file(path_ / kFinished, ""); }

bool RunFolder::is_finished() const { return fs::exists(path_ / kFinished); }

void RunFolder::save(std::function<io::TensorFile()> encode, bool is_best) {
  wait();
  writing_ = std::async(std::launch::async, [this, encode = std::move(encode), is_best] {
    const io::TensorFile file = encode();
    // The best one first: a run that is killed in between redoes the epoch, and so misses neither.
    if (is_best) io::write_safetensors(path_ / kBest, file);
    io::write_safetensors(checkpoint(kIncoming), file);
    rotate();
  });
}

void RunFolder::wait() {
  if (writing_.valid()) writing_.get();
}

void RunFolder::check() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    writing_.get();
}

}  // namespace kiln::train
