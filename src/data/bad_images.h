#pragma once

#include <cstdint>
#include <mutex>
#include <string_view>
#include <unordered_set>

#include "kiln/data.h"

namespace kiln::data {

/// The images of a source that turned out to be unusable. Safe from any thread.
class BadImages {
 public:
  explicit BadImages(const Source& source) : source_(source) {}

  /// Warns of the image, the first time only.
  void report(int64_t index, std::string_view reason);

  /// Throws if they make up more than `share` of the source, rounded up to a whole image, or all of it.
  void require_at_most(double share) const;

  int64_t count() const;

 private:
  const Source& source_;
  mutable std::mutex mutex_;
  std::unordered_set<int64_t> indices_;
  std::string latest_;
};

}  // namespace kiln::data
