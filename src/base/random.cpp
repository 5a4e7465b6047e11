#include "kiln/random.h"

#include <Random123/philox.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kiln {

Random::Random(uint64_t seed, RandomUse use, uint64_t major, uint64_t minor)
    : key_{seed, static_cast<uint64_t>(use)}, counter_{0, major, minor, 0} {}

uint64_t Random::bits() {
  if (used_ == block_.size()) {
    const auto block =
        r123::Philox4x64()({{counter_[0], counter_[1], counter_[2], counter_[3]}}, {{key_[0], key_[1]}});
    std::copy(block.begin(), block.end(), block_.begin());
    ++counter_[0];
    used_ = 0;
  }
  return block_[used_++];
}

double Random::uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

int64_t Random::below(int64_t count) { return static_cast<int64_t>(bits() % static_cast<uint64_t>(count)); }

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

}  // namespace kiln
