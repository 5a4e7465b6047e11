#include "data/permutation.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace kiln::data {
namespace {

// A narrower cipher has too few round functions to shuffle evenly.
constexpr int kMinHalfBits = 4;

// SplitMix64's finaliser.
uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

}  // namespace

Permutation::Permutation(int64_t size, Random random)
    : size_(size), half_bits_(std::max(static_cast<int>(std::bit_width(size_ - 1) + 1) / 2, kMinHalfBits)) {
  for (uint64_t& key : round_keys_) key = random.bits();
}

int64_t Permutation::operator[](int64_t position) const {
  uint64_t value = encrypt(position);
  while (value >= size_) value = encrypt(value);
  return static_cast<int64_t>(value);
}

uint64_t Permutation::encrypt(uint64_t value) const {
  const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
  uint64_t left = value >> half_bits_;
  uint64_t right = value & mask;
  for (const uint64_t key : round_keys_) left = std::exchange(right, left ^ (scramble(right + key) & mask));
  return left << half_bits_ | right;
}

}  // namespace kiln::data
