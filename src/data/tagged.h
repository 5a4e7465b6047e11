#pragma once

#include <memory>

#include "kiln/data.h"

namespace kiln::data {

/// Makes one image of the `rows` that have one name, with all their labels as its tags.
std::unique_ptr<Source> with_tags(std::unique_ptr<Source> rows, size_t classes);

}  // namespace kiln::data
