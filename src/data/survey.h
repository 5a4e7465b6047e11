#pragma once

#include "kiln/augmentation.h"
#include "kiln/data.h"

namespace kiln::data {

/// What a sample of a set's images looks like.
struct Survey {
  /// How much wider or taller than the samples an image is. Against squares, photos of 3:2 stay below it, and
  /// 16:9 does not.
  static constexpr double kElongation = 1.7;

  int images = 0;       ///< Those that could be read.
  int elongated = 0;    ///< Beyond kElongation, so that a central crop loses most of them.
  int transparent = 0;  ///< With some pixel that is not opaque.

  /// Every large set of photos has a few panoramas, which do not count.
  bool is_elongated() const { return elongated > 0 && 4 * elongated >= images; }
};

/// Opens up to 100 images, always the same ones. Bad ones are left for the loader to report.
Survey survey(const Source& source, const Preprocessing& options, int workers);

}  // namespace kiln::data
