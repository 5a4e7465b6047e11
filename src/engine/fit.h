#pragma once

#include <cstddef>
#include <functional>

namespace kiln {

/// Throws, naming the largest batch that would fit, if bytes_for(batch) is more than `available` or throws
/// TensorTooLarge.
/// A plan's memory is known before any of it is allocated, so this costs only a few compilations.
void require_fit(int batch, const std::function<size_t(int batch)>& bytes_for, size_t available);

}  // namespace kiln
