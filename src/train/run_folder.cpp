#include "train/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "base/check.h"
#include "base/console.h"
#include "base/file.h"
#include "train/stored_model.h"
#include "train/timm.h"

namespace kiln::train {
namespace {

namespace fs = std::filesystem;

// A checkpoint that is whole on the disk, and has yet to take the place of the last one.
constexpr int kIncoming = -1;
constexpr const char* kEpochStart = "epoch-start.safetensors";
constexpr const char* kFinished = "finished";

fs::path checkpoint(const fs::path& folder, int age) {
  if (age == kIncoming) return folder / "next.safetensors";
  return folder / (age == 0 ? kLastCheckpoint : fmt::format("last.{}.safetensors", age));
}

// Of the files that exist, newest first.
std::vector<int> checkpoint_ages(const fs::path& folder) {
  std::vector<int> ages;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string number = entry.path().stem().extension().string();
    const int age = entry.path() == checkpoint(folder, kIncoming) ? kIncoming
                    : number.empty()                              ? 0
                                                                  : std::atoi(&number[1]);
    if (entry.path() == checkpoint(folder, age)) ages.push_back(age);
  }
  std::ranges::sort(ages);
  return ages;
}

struct Search {
  std::optional<StoredCheckpoint> whole;
  std::vector<std::pair<fs::path, std::string>> damaged;  ///< The newer ones, each with its fault.
};

Search search(const fs::path& folder, bool even_unstable) {
  std::vector<fs::path> paths;
  if (even_unstable && fs::exists(folder / kUnstableCheckpoint))
    paths.push_back(folder / kUnstableCheckpoint);
  for (const int age : checkpoint_ages(folder)) paths.push_back(checkpoint(folder, age));
  Search found;
  for (const fs::path& path : paths) {
    StoredCheckpoint stored{path, read_file(path)};
    try {
      io::parse_safetensors(stored.bytes, stored.name);
      found.whole = std::move(stored);
      break;
    } catch (const Error& error) {
      found.damaged.emplace_back(path, error.what());
    }
  }
  return found;
}

}  // namespace

std::optional<StoredCheckpoint> newest_checkpoint(const fs::path& folder, bool even_unstable) {
  std::error_code absent;
  if (!fs::is_directory(folder, absent)) return std::nullopt;
  Search found = search(folder, even_unstable);
  if (found.whole) return std::move(found.whole);
  if (!found.damaged.empty()) {
    fail("{}, and there is no older checkpoint to fall back to; remove it to go on without",
         found.damaged[0].second);
  }
  // A fresh start would overwrite it.
  const fs::path best = folder / kBestCheckpoint;
  return fs::exists(best) ? std::optional(StoredCheckpoint{best, read_file(best)}) : std::nullopt;
}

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
  console::warn("cannot lock {} against other jobs: {}", path_.string(), std::strerror(errno));
}

RunFolder::~RunFolder() {
  if (writing_.valid()) writing_.wait();
  ::close(lock_);
}

void RunFolder::repair() const {
  if (fs::exists(checkpoint(path_, kIncoming))) rotate();
  const auto [whole, damaged] = search(path_, false);
  if (!whole) return;
  for (const auto& [path, reason] : damaged) {
    // Out of the rotation, where it would push a good checkpoint off the end.
    fs::rename(path, path.string() + ".damaged");
    console::warn("{}; falling back to {}", reason, whole->name);
  }
  if (whole->name != checkpoint(path_, 0)) write_file(checkpoint(path_, 0), whole->bytes);
}

void RunFolder::require_nothing_foreign() const {
  const auto refuse = [&](const char* name) {
    require(!fs::exists(path_ / name), "--output {} holds a {} that is not a run's; choose another folder",
            path_.string(), name);
  };
  refuse(kTimmWeights);
  // An attempt that never got to a checkpoint has left its flags, and the rest is its own.
  if (fs::exists(path_ / "args.json") &&
      read_file(path_ / "args.json").find("\n  \"checkpoint-hist\": ") != std::string::npos)
    return;
  for (const char* name : {"args.json", "summary.txt", "log.csv", "best.txt", "report.html", kFinished})
    refuse(name);
}

// A kill between any two of these renames leaves the newest whole checkpoint first in the order of ages.
void RunFolder::rotate() const {
  const std::vector<int> ages = checkpoint_ages(path_);
  for (const int age : ages | std::views::reverse) {
    if (age + 1 < kept_) {
      fs::rename(checkpoint(path_, age), checkpoint(path_, age + 1));
    } else if (age > 0) {
      fs::remove(checkpoint(path_, age));
    }
  }
}

void RunFolder::begin(const report::RunRecord& record) const {
  fs::remove(path_ / kFinished);
  report::write_record(path_, record);
}

void RunFolder::write_log(const std::vector<LogRow>& history) const { report::write_log(path_, history); }

void RunFolder::mark_finished() const { write_file(path_ / kFinished, ""); }

bool has_finished(const fs::path& folder) { return fs::exists(folder / kFinished); }

void RunFolder::save(std::function<io::TensorFile()> encode, Standing standing) {
  wait();
  writing_ = std::async(std::launch::async, [this, encode = std::move(encode), standing] {
    io::TensorFile file = encode();
    if (standing == Standing::unstable) return io::write_safetensors(path_ / kUnstableCheckpoint, file);
    // The best one first: a run that is killed in between redoes the epoch, and so misses neither.
    if (standing == Standing::best) {
      file.metadata[kBestMark] = "1";
      io::write_safetensors(path_ / kBestCheckpoint, file);
      file.metadata.erase(kBestMark);
    }
    if (standing == Standing::midway && !fs::exists(path_ / kEpochStart) && fs::exists(checkpoint(path_, 0)))
      write_file(path_ / kEpochStart, read_file(checkpoint(path_, 0)));
    io::write_safetensors(checkpoint(path_, kIncoming), file);
    if (standing == Standing::latest || standing == Standing::best) fs::remove(path_ / kEpochStart);
    fs::remove(path_ / kUnstableCheckpoint);
    rotate();
  });
}

void RunFolder::fall_back(bool in_first_epoch) {
  wait();
  const bool has_start = fs::exists(path_ / kEpochStart);
  if (!has_start && !in_first_epoch) return;
  if (has_start) fs::rename(path_ / kEpochStart, checkpoint(path_, 0));
  for (const int age : checkpoint_ages(path_)) {
    if (age > 0 || !has_start) fs::remove(checkpoint(path_, age));
  }
}

void RunFolder::wait() {
  if (writing_.valid()) writing_.get();
}

void RunFolder::check() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    writing_.get();
}

}  // namespace kiln::train
