// Names to show for the outputs of a model that has only numbers.
#pragma once

#include <string_view>

#include "kiln/dataset.h"

namespace kiln::train {

/// A line for each class of ImageNet-1k, in order: the first word of its synset in WordNet.
extern const std::string_view kImageNetClasses;

/// Those in `class_file`, if one is given. Otherwise ImageNet's for weights from timm that have 1000 numbered
/// classes, as timm itself assumes, and else `classes` as they are.
data::Classes names_to_show(const data::Classes& classes, bool is_from_timm, const std::string& class_file);

}  // namespace kiln::train
