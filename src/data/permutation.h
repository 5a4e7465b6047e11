#pragma once

#include <array>
#include <cstdint>

#include "kiln/random.h"

namespace kiln::data {

/// A random order of 0 .. size - 1 that takes no memory, so any thread on any rank can look up any
/// position of any epoch. It is a Feistel cipher, applied until the result falls within the range.
class Permutation {
 public:
  Permutation(int64_t size, Random random);

  int64_t operator[](int64_t position) const;

 private:
  uint64_t encrypt(uint64_t value) const;

  uint64_t size_;
  int half_bits_;
  std::array<uint64_t, 8> round_keys_{};
};

}  // namespace kiln::data
