#pragma once

#include <cstdint>
#include <cstring>

#include "kiln/host_device.h"

namespace kiln::kernels {

/// Rounds to bf16 up or down at random, with the odds that leave the mean unchanged. Rounding to nearest
/// would freeze a moving average whose steps are under 1 part in 512, as Adam's square is.
///
/// The draws depend on the update, the slot and the element alone, so ranks agree and a resumed run repeats.
class StochasticRounding {
 public:
  KILN_HOST_DEVICE StochasticRounding(int64_t update, int slot)
      : key_(mix(mix(static_cast<uint32_t>(update)) + slot)) {}

  KILN_HOST_DEVICE uint16_t operator()(float value, uint32_t element) const {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t rounded = (bits + (mix(key_ + element) >> 16)) >> 16;
    return static_cast<uint16_t>((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : rounded);  // NaN stays NaN.
  }

 private:
  // MurmurHash3's finaliser. Philox would cost a CPU more than the bytes that bf16 saves.
  KILN_HOST_DEVICE static uint32_t mix(uint32_t x) {
    x = (x ^ x >> 16) * 0x85EBCA6B;
    x = (x ^ x >> 13) * 0xC2B2AE35;
    return x ^ x >> 16;
  }

  uint32_t key_;
};

}  // namespace kiln::kernels
