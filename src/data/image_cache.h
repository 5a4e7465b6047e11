#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <vector>

#include "data/decoder.h"
#include "kiln/data.h"

namespace kiln::data {

/// Keeps small images decoded after their first use, since opening and decoding a thumbnail costs many
/// times more than augmenting it. What is delivered never depends on what is kept.
class ImageCache {
 public:
  static constexpr int64_t kMaxPixels = 96 * 96;

  ImageCache(const Source& source, int64_t budget_bytes);

  /// Opens image `index` in `decoder`, from any thread.
  void open(int64_t index, Decoder& decoder);

 private:
  const Source& source_;
  std::vector<std::atomic<const Image*>> by_index_;  // Empty if the set is not one to keep.
  std::mutex mutex_;
  std::deque<Image> images_;
  int64_t bytes_left_;
};

}  // namespace kiln::data
