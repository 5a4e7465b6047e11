#pragma once

#include <string>

#include "data/classes.h"
#include "kiln/dataset.h"

namespace kiln::data {

struct PackOptions {
  std::string output;
  int images_per_shard = 1250;
  int workers = 0;
};

/// Writes train-NNNNN-of-NNNNN, validation-NNNNN-of-NNNNN and the class file to a new or empty folder, as
/// TensorFlow's ImageNet scripts lay them out. Images keep their order and their bytes; bare pixels become
/// PNGs. Bad images are left out, with a warning.
void pack(const Dataset& dataset, const PackOptions& options);

}  // namespace kiln::data
