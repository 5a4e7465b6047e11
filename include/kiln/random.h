#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace kiln {

/// Keeps the draws made for different jobs apart, whatever the seed.
enum class RandomUse : uint32_t {
  weights,
  shuffle,
  augment,
  mix,
  substitute,
  synthetic,
  flip,
  split,
  balance,
  rate
};

/// A counter-based (Philox) stream: the numbers depend on the constructor's arguments alone, never on
/// which thread or rank draws them, and not on the standard library's choice of algorithms.
class Random {
 public:
  Random(uint64_t seed, RandomUse use, uint64_t major = 0, uint64_t minor = 0);

  uint64_t bits();
  /// Uniform in [0, 1).
  double uniform();
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  /// Uniform over 0 .. count - 1.
  int64_t below(int64_t count);
  bool chance(double probability) { return uniform() < probability; }
  double normal();

 private:
  std::array<uint64_t, 2> key_;
  std::array<uint64_t, 4> counter_;
  std::array<uint64_t, 4> block_{};
  size_t used_ = block_.size();
};

}  // namespace kiln
