// Looking at a dataset before training on it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/image.h"
#include "data/loader.h"

namespace kiln::data {

struct BadImage {
  int64_t index;
  std::string reason;
};

/// Decodes every image in full. The result is in order of index.
std::vector<BadImage> find_bad_images(const Source& source, const Preprocessing& options, int workers);

/// The batch's first `count` samples, mixed as the model will see them, in rows of a nearly square grid.
/// `mark` is given each with its place in the grid for pixels, so the batch itself stays as it is.
Image contact_sheet(const Batch& batch, int count, const std::function<void(const Sample&)>& mark);

}  // namespace kiln::data
