#pragma once

#include "kiln/dataset.h"

namespace kiln::data {

/// Of the images alone, in any order and under any names and labels: of their bytes, or in a large set of
/// their sizes. Files that only change places leave it as it is, which tells that from a repair.
uint64_t images_fingerprint(const Source& source);

/// Which images a run has held out of its data. All 0 if that is not known.
struct SplitFingerprint {
  uint64_t all_images = 0;
  uint64_t held_images = 0;
  uint64_t held_names = 0;

  /// False if an image may have changed sides since, as it does when files are renamed. A repair is no
  /// change.
  bool still_holds(const SplitFingerprint& now) const;
};

/// `kept_images` is the `images_fingerprint` of the other side.
SplitFingerprint split_fingerprint(uint64_t kept_images, const Source& held);

}  // namespace kiln::data
