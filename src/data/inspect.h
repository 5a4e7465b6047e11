// Looking at a dataset before training on it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kiln/augmentation.h"

namespace kiln::data {

struct BadImage {
  int64_t index;
  std::string reason;
};

/// Decodes every image in full. The result is in order of index.
std::vector<BadImage> find_bad_images(const Source& source, const Preprocessing& options, int workers);

}  // namespace kiln::data
