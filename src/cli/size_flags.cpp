#include "cli/size_flags.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "cli/command.h"
#include "data/warn.h"

namespace kiln::cli {
namespace {

constexpr Range kSideRange{1, 8192};

}  // namespace

Flag SizeFlags::side_flag(const std::string& of) {
  return {.names = "--" + prefix_ + "img-size",
          .target = &side_,
          .help = "Side of " + of,
          .range = kSideRange,
          .overrides = prefix_ + "input-size"};
}

Flag SizeFlags::shape_flag(const std::string& of) {
  return {.names = "--" + prefix_ + "input-size",
          .target = &shape_,
          .help = "Channels, height and width of " + of,
          .range = kSideRange,
          .overrides = prefix_.empty() ? "img-size,in-chans" : prefix_ + "img-size",
          .count = 3};
}

std::optional<int> SizeFlags::channels() const {
  if (shape_.empty()) return std::nullopt;
  const bool are_whole = std::ranges::all_of(shape_, [](double n) { return n == std::floor(n); });
  if (shape_.size() != 3 || !are_whole || (shape_[0] != 1 && shape_[0] != 3)) {
    throw UsageError(fmt::format(
        "--{}input-size takes 1 or 3 channels, a height and a width, such as 3 256 192, and not {}", prefix_,
        fmt::join(shape_, " ")));
  }
  return static_cast<int>(shape_[0]);
}

std::optional<ImageSize> SizeFlags::size() const {
  if (channels()) return ImageSize(static_cast<int>(shape_[1]), static_cast<int>(shape_[2]));
  return side_;
}

void SizeFlags::warn_of_idle_flags(std::optional<int> in_chans) const {
  if (side_ && size() != ImageSize(*side_))
    data::warn_on_first_rank("--{0}img-size has no effect with --{0}input-size", prefix_);
  if (in_chans && channels() && in_chans != channels())
    data::warn_on_first_rank("--in-chans {} takes the place of the channels in --input-size", *in_chans);
}

}  // namespace kiln::cli
