#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

namespace kiln {

/// Throws, naming the largest batch that would fit, if bytes_for(batch) is more than `available` or throws
/// TensorTooLarge. Returns the bytes that are left over.
/// A plan's memory is known before any of it is allocated, so this costs only a few compilations.
size_t require_fit(int batch, const std::function<size_t(int batch)>& bytes_for, size_t available,
                   std::string_view advice = {});

/// The `advice` for a training step.
constexpr std::string_view training_advice(bool recomputes) {
  return recomputes ? "" : ", or --recompute holds fewer activations";
}

}  // namespace kiln
