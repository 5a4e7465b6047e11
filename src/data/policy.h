// RandAugment, AutoAugment and TrivialAugment: which edits an image gets, and how strong.
#pragma once

#include <string_view>
#include <vector>

#include "data/edits.h"
#include "kiln/random.h"

namespace kiln::data {

class Policy {
 public:
  virtual ~Policy() = default;

  virtual std::vector<Edit> draw(Size image, Random& random) const = 0;
  /// Whether a warp shows black beyond the image, as in torchvision, and not the mean colour.
  virtual bool fills_with_black() const { return false; }
};

/// One of timm's `--aa` strings, such as "rand-m9-mstd0.5-inc1" or "v0", or "ta_wide" for torchvision's
/// TrivialAugmentWide. Throws an Error that names the part at fault.
std::shared_ptr<const Policy> parse_policy(std::string_view text);

/// Whether an `--aa` string asks for no policy.
bool is_no_policy(std::string_view text);

/// As in timm, a policy takes the place of colour jitter, unless it is DeiT III's, which has no such edits.
bool leaves_jitter(std::string_view text);

}  // namespace kiln::data
