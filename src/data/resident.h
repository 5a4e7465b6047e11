// A training set that is small enough to lie on the device, decoded. The loader then says only which image
// each sample shows and how, and the batch is the same as if the host had made it.
#pragma once

#include "data/loader.h"

namespace kiln::data {

/// Whether an ImagePlacement can say all that is done to a sample.
bool is_only_placed(const Augmentation& augmentation);

/// Evaluation's view of every image, packed in order. Empty if any image is bad.
std::vector<uint8_t> decode_all(const Source& source, const LoaderOptions& options);

}  // namespace kiln::data
