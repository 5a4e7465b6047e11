#pragma once

#include <filesystem>
#include <functional>
#include <future>

#include "io/safetensors.h"
#include "train/progress.h"

namespace kiln::train {

/// A checkpoint's bytes, known to be whole.
struct StoredCheckpoint {
  std::string name;
  std::string bytes;
};

/// The output folder of a run. Only rank 0 has one. It is locked against other jobs while this exists.
class RunFolder {
 public:
  /// Keeps `kept` checkpoints: last.safetensors, then last.1.safetensors and so on.
  RunFolder(std::filesystem::path path, int kept);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  /// The newest checkpoint that is not damaged; nothing in a fresh folder. Throws if all are damaged.
  std::optional<StoredCheckpoint> newest_checkpoint() const;

  /// For a run that starts, or resumes.
  void begin(const report::RunRecord& record) const;
  void write_log(const std::vector<LogRow>& history) const;
  /// Leaves an empty file named `finished`, which tells a job script that there is nothing to requeue.
  void mark_finished() const;
  bool is_finished() const;

  /// Encodes and writes a checkpoint on another thread, after waiting for the one before.
  void save(std::function<io::TensorFile()> encode, bool is_best);
  /// These two rethrow a failure of that thread; only the first waits.
  void wait();
  void check();

 private:
  std::filesystem::path checkpoint(int age) const;
  /// Of the files that exist, newest first.
  std::vector<int> checkpoint_ages() const;
  void rotate() const;

  std::filesystem::path path_;
  int kept_;
  int lock_ = -1;
  std::future<void> writing_;
};

}  // namespace kiln::train
