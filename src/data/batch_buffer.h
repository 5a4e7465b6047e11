#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kiln/sample.h"

namespace kiln::data {

using Allocator = std::function<std::shared_ptr<std::byte>(size_t bytes)>;

/// The memory of one batch, in one allocation: an array of images, and one for each field.
class BatchBuffer {
 public:
  /// If it `is_placed`, placements take the place of the images among its addresses.
  BatchBuffer(int count, ImageShape shape, std::span<const Field> fields, const Allocator& allocate,
              bool is_placed = false);

  /// In the order of a training step's inputs. A forward pass takes the first alone.
  std::span<const void* const> addresses() const { return addresses_; }

  /// Place `number`, as the sample of image `index`.
  Sample sample(int number, int64_t index, int32_t label) const;

  std::span<uint8_t> pixels;  ///< NHWC.
  std::span<ImagePlacement> placements;

 private:
  ImageShape shape_;
  size_t field_count_;
  std::shared_ptr<std::byte> memory_;
  std::vector<const void*> addresses_;
  std::vector<std::span<std::byte>> fields_;  ///< By sample, then by field.
};

void clear_fields(const Sample& sample);

}  // namespace kiln::data
