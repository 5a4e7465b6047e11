// The image ops of RandAugment and its kin. Each gives what Pillow does, to within one level.
#pragma once

#include <functional>

#include "data/image.h"
#include "data/names.h"

namespace kiln::data {

/// The comments give the meaning of an edit's `amount`.
enum class EditKind {
  autocontrast,
  equalize,
  invert,
  posterize,     ///< Bits to keep.
  solarize,      ///< The first level to invert.
  solarize_add,  ///< What the levels below 128 gain.
  color,         ///< A factor, as for the next three; 1 changes nothing.
  contrast,
  brightness,
  sharpness,
  blur,         ///< The Gaussian's deviation, in pixels.
  rotate,       ///< Degrees, anticlockwise about the centre.
  shear_x,      ///< Pixel (x, y) is taken from (x + amount * y, y).
  shear_y,      ///< Likewise, from (x, y + amount * x).
  translate_x,  ///< From (x + amount, y).
  translate_y,
};

inline constexpr Names<EditKind, 16> kEditKinds{
    {"autocontrast", "equalize", "invert", "posterize", "solarize", "solarize_add", "color", "contrast",
     "brightness", "sharpness", "blur", "rotate", "shear_x", "shear_y", "translate_x", "translate_y"}};

struct Edit {
  EditKind kind;
  double amount = 0;
};

/// How the edits that move pixels sample the image, and what they show beyond it.
struct Sampling {
  Interpolation interpolation;
  Color fill;
};

/// One for each thread.
class Editor {
 public:
  void apply(const Edit& edit, MutableView image, const Sampling& sampling);

 private:
  ImageView copy_of(ImageView image);
  /// Runs `along_rows` on the image's columns.
  void along_columns(MutableView image, const std::function<void(MutableView)>& along_rows);

  Image scratch_;
};

}  // namespace kiln::data
