#include "cpu/element.h"
#include "tasks/counting/kernels.h"

namespace kiln::kernels {

using namespace cpu;

void run(const CountingViews& k) {
  const auto read = [&](int64_t offset) { return read_element(k.dtype, k.images, offset); };
  // Lines, and not views, are shared out: a reduction costs up to a hundred times what a quarter does.
  parallel_for(k.height, [&](int64_t row) {
    for (int64_t view = 0; view < kViews * k.batch; ++view) {
      int64_t at = (view * k.height + row) * k.width * k.y_channels;
      for (int column = 0; column < k.width; ++column) {
        for (int channel = 0; channel < k.y_channels; ++channel)
          write_element(k.dtype, k.y, at++, k.value(view, static_cast<int>(row), column, channel, read));
      }
    }
  });
}

void run(const CountingLoss& k) {
  const auto read = [&](int64_t offset) { return read_element(k.dtype, k.counts, offset); };
  const auto write = [&](int64_t offset, float value) { write_element(k.dtype, k.d_counts, offset, value); };
  for (int pair = 0; pair < k.pairs; ++pair) {
    PairSums& sums = k.sums[pair] = {};
    for (int feature = 0; feature < k.features; ++feature) sums.add(k.gather(pair, feature, read));
    if (k.d_counts == nullptr) continue;
    for (int feature = 0; feature < k.features; ++feature)
      k.scatter(pair, feature, k.gather(pair, feature, read), sums, write);
  }
  k.finish([&](int pair) { return k.sums[pair]; });
}

}  // namespace kiln::kernels
