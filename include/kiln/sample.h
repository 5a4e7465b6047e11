// An image on its way into a batch.
#pragma once

#include <cstddef>
#include <span>

#include "kiln/augmentation.h"
#include "kiln/dtype.h"
#include "kiln/image.h"
#include "kiln/random.h"
#include "kiln/shape.h"

namespace kiln::data {

/// Something that each sample holds beside its pixels and label. A batch of them is one tensor.
struct Field {
  DType dtype;
  Shape shape = {};  ///< Of one sample's.

  /// `count` structs, for a kernel or the host to look into.
  template <class Record>
  static Field of(int64_t count = 1) {
    return {DType::uint8, {count * static_cast<int64_t>(sizeof(Record))}};
  }

  size_t bytes() const { return size_of(dtype) * elements(shape); }
};

/// One place in a batch.
struct Sample {
  int64_t index;  ///< Of its image in the source.
  int32_t label;  ///< Or kNoLabel.
  MutableView pixels;
  std::span<const std::span<std::byte>> fields;

  template <class T>
  std::span<T> field(size_t number) const {
    return {reinterpret_cast<T*>(fields[number].data()), fields[number].size() / sizeof(T)};
  }
};

/// The image that a sample is made from. Only its header has been read; `crop` or `resized`, called once,
/// decodes what it needs. Both throw a kiln::Error for a bad image.
class Original {
 public:
  virtual ~Original() = default;

  virtual const Source& source() const = 0;
  /// Once upright.
  virtual Size size() const = 0;

  /// What the run's flags ask for in training, and null in evaluation.
  virtual const Augmentation* augmentation() const = 0;
  /// The same numbers whichever thread or rank makes the sample, and after a resume.
  virtual Random& random() = 0;

  /// The usual view: a random crop with all of `augmentation`, or else the centre.
  virtual void crop(MutableView to) = 0;
  /// In training: one random crop, flipped, for all of `views`. The first stays clean, and each of the others
  /// gets the rest of `augmentation` anew.
  virtual void crop_views(std::span<const MutableView> views, bool erases_first) = 0;
  /// The whole image at another size, antialiased. It stays valid while this does.
  virtual ImageView resized(Size size) = 0;
};

}  // namespace kiln::data
