#pragma once

#include <cstdint>

namespace kiln::kernels {

/// All that a batch's random draws depend on. It is uploaded with the batch, so each replay of a captured
/// step draws anew, and a resumed run draws what the first would have.
struct NoiseKey {
  uint64_t seed = 0;
  uint32_t batch = 0;  ///< How many batches this rank has trained on before.
  uint32_t rank = 0;
};

}  // namespace kiln::kernels
