// From an image that a Decoder has opened to the pixels of one sample.
#pragma once

#include <span>

#include "data/decoder.h"
#include "data/edits.h"
#include "data/resize.h"
#include "kiln/augmentation.h"
#include "kiln/random.h"

namespace kiln::data {

/// One for each thread. `to` has the preprocessing's shape.
class Transform {
 public:
  explicit Transform(const Preprocessing& options) : options_(options), resizer_(options.interpolation) {}

  /// timm's evaluation transform in any crop mode, without the normalisation.
  void centre_crop(Decoder& image, MutableView to, bool flip = false);

  /// Training's crop, and its flips.
  void random_view(Decoder& image, const Augmentation& augmentation, Random& random, bool flip,
                   MutableView to, std::span<const ObjectBox> boxes = {});

  /// What follows that, up to the erasing: the policy and the changes of colour.
  void distort(MutableView image, const Augmentation& augmentation, Random& random);
  /// The whole image at `size`, valid until the next call.
  ImageView resized(Decoder& image, Size size);

 private:
  Interpolation interpolation_for(const Augmentation& augmentation, Random& random) const;
  void resized_crop(Decoder& image, Rect crop, MutableView to, bool flip);
  void shrunk_view(Decoder& image, MutableView to, bool flip, Random& random);

  Preprocessing options_;
  Resizer resizer_;
  Editor editor_;
  Image scratch_;
};

}  // namespace kiln::data
