#include "kernels/stream.h"

#include "cpu/parallel.h"

namespace kiln::kernels {

// The three operands advance together, as a kernel's do, since several streams use a core's bandwidth better.
void run(const StreamBytes& k) {
  const int64_t parts =
      ceil_div(4 * std::max({k.read_count, k.written_count, k.updated_count, int64_t{1}}), cpu::kTile);
  cpu::parallel_for(parts, [&](int64_t part) {
    constexpr int kSlices = 8;
    uint32_t all = 0;
    for (int64_t slice = part * kSlices; slice < (part + 1) * kSlices; ++slice) {
      const auto for_words = [&](int64_t vectors, const auto& body) {
        const int64_t length = 16 * ceil_div(4 * vectors, 16 * parts * kSlices);
        for (int64_t i = slice * length, end = std::min(i + length, 4 * vectors); i < end; ++i) body(i);
      };
      for_words(k.read_count, [&](int64_t i) { all ^= k.read[i]; });
      for_words(k.written_count, [&](int64_t i) { k.written[i] = StreamBytes::kMark; });
      for_words(k.updated_count, [&](int64_t i) { k.updated[i] ^= 0x80000000; });
    }
    if (all == StreamBytes::kMark) *k.seen = all;
  });
}

}  // namespace kiln::kernels
