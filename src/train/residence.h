#pragma once

#include "runtime/device.h"
#include "train/options.h"

namespace kiln::train {

/// The decoded training images, if `--data-on-device` has them kept there; otherwise nothing.
std::vector<uint8_t> images_to_keep_on(const Device& device, const TrainOptions& options,
                                       const data::Source& images);

}  // namespace kiln::train
