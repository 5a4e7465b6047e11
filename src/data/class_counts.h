// How a source's images fall into classes.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "kiln/data.h"

namespace kiln::data {

/// The classes of one image: its tags, or its label, or none.
std::vector<int32_t> classes_of(const Source& source, int64_t index);

/// How many images each class has.
std::vector<int64_t> class_counts(const Source& source, size_t classes);

/// Whether the largest class is so much larger than the smallest that accuracy would reward guessing it.
/// Empty classes do not count.
bool is_skewed(std::span<const int64_t> counts);

/// By `Source::label`, kNoLabel included.
std::map<int32_t, std::vector<int64_t>> images_by_label(const Source& source);

}  // namespace kiln::data
