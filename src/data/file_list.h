#pragma once

#include <memory>
#include <span>
#include <string>

#include "kiln/data.h"

namespace kiln::data {

/// The images that `paths` name, in order and without labels. Each path is an image, a folder with images at
/// any depth, or a list, whose own paths start from `image_root` or near it.
std::unique_ptr<Source> images_named_by(std::span<const std::string> paths,
                                        const std::string& image_root = {});

}  // namespace kiln::data
