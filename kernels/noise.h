// Random bits that are a function of their place alone, so backward can draw them again and need not store
// them.
#pragma once

#include <cstdint>

#include "kiln/host_device.h"

namespace kiln::kernels {

/// All that a batch's random draws depend on. It is uploaded with the batch, so each replay of a captured
/// step draws anew, and a resumed run draws what the first would have.
struct NoiseKey {
  uint64_t seed = 0;
  uint32_t batch = 0;  ///< How many batches this rank has trained on before.
  uint32_t rank = 0;
};

/// Eight uniform 16-bit numbers.
struct NoiseBlock {
  static constexpr int kSize = 8;
  uint64_t low, high;

  KILN_HOST_DEVICE uint32_t operator[](int i) const {
    return (i < 4 ? low : high) >> (16 * (i % 4)) & 0xFFFF;
  }
};

/// Philox4x32-10 (Salmon et al., 2011) of the counter (block, site, batch, rank).
KILN_HOST_DEVICE inline NoiseBlock noise_block(NoiseKey key, uint32_t site, uint32_t block) {
  uint32_t a = block, b = site, c = key.batch, d = key.rank;
  auto key_a = static_cast<uint32_t>(key.seed);
  auto key_c = static_cast<uint32_t>(key.seed >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t from_a = uint64_t{0xD2511F53} * a;
    const uint64_t from_c = uint64_t{0xCD9E8D57} * c;
    a = static_cast<uint32_t>(from_c >> 32) ^ b ^ key_a;
    b = static_cast<uint32_t>(from_c);
    c = static_cast<uint32_t>(from_a >> 32) ^ d ^ key_c;
    d = static_cast<uint32_t>(from_a);
    key_a += 0x9E3779B9;
    key_c += 0xBB67AE85;
  }
  return {uint64_t{b} << 32 | a, uint64_t{d} << 32 | c};
}

}  // namespace kiln::kernels
