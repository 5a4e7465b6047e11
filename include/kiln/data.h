// Where images come from. Every built-in format is a Source, and so can a user's own store be.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/batch.h"

namespace kiln::data {

struct Size {
  int width = 0;
  int height = 0;

  int64_t area() const { return int64_t{width} * height; }
};

struct ImageShape {
  int width = 0;
  int height = 0;
  int channels = 0;

  int64_t bytes() const { return int64_t{width} * height * channels; }
  bool operator==(const ImageShape&) const = default;
};

/// Where an object is, in fractions of the upright image's width and height.
struct ObjectBox {
  float left = 0;
  float top = 0;
  float right = 1;
  float bottom = 1;
};

/// Images numbered from 0, read in any order and from many threads at once.
class Source {
 public:
  virtual ~Source() = default;

  virtual int64_t size() const = 0;

  /// The class index, or kNoLabel.
  virtual int32_t label(int64_t index) const = 0;
  /// In multi-label data, all of the image's classes, in order. `label` is then the rarest of them.
  virtual std::span<const int32_t> tags(int64_t /*index*/) const { return {}; }

  /// What a message calls the image: its path, or its shard and record.
  virtual std::string name(int64_t index) const = 0;

  /// The bytes of a JPEG, PNG, WebP, TIFF, BMP or GIF file, held in `buffer` or in the source's own memory.
  /// Throwing a kiln::Error with the reason marks this image as bad; any other exception ends the run.
  virtual std::string_view read(int64_t index, std::string& buffer) const = 0;

  /// The objects that `--crop boxes` keeps in view, if they are known. It may throw as `read` does.
  virtual std::vector<ObjectBox> boxes(int64_t /*index*/) const { return {}; }

  /// The upright size that the image's annotations assume, if they say. An image of another size is bad.
  virtual std::optional<Size> stated_size(int64_t /*index*/) const { return std::nullopt; }

  /// A hash of what the images are labelled with besides their class, by which a resumed run knows its data.
  virtual std::optional<uint64_t> annotations_hash() const { return std::nullopt; }

  /// If set, `read` returns bare pixels of this shape instead: rows from the top, channels interleaved.
  virtual std::optional<ImageShape> raw_shape() const { return std::nullopt; }
};

}  // namespace kiln::data
