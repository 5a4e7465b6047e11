#include "data/bad_images.h"

#include <cmath>

#include "base/check.h"
#include "base/console.h"

namespace kiln::data {

void BadImages::report(int64_t index, std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  if (!indices_.insert(index).second) return;
  latest_ = fmt::format("{}: {}", source_.name(index), reason);
  console::warn("bad image {}", latest_);
}

void BadImages::require_at_most(double share) const {
  const std::scoped_lock lock(mutex_);
  const int64_t bad = std::ssize(indices_);
  require(bad < source_.size(), "every image is bad; the last was {}", latest_);
  require(static_cast<double>(bad) <= std::ceil(share * static_cast<double>(source_.size())),
          "{} of {} images are bad, more than --max-bad-share {} allows; the last was {}; "
          "'kiln data check' lists them all",
          bad, source_.size(), share, latest_);
}

int64_t BadImages::count() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(indices_);
}

}  // namespace kiln::data
