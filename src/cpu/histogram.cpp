#include "kernels/histogram.h"

#include "cpu/tile.h"

namespace kiln::kernels {

using namespace cpu;

void run(const Histograms& k) {
  parallel_for(k.tensors, [&](int64_t tensor) {
    const Stretch stretch = k.stretches[tensor];
    const auto for_values = [&](const auto& visit) {
      TileReader read(k.dtype, k.values);
      for (int64_t done = 0; done < stretch.count; done += kTile) {
        const auto length = static_cast<int>(std::min<int64_t>(kTile, stretch.count - done));
        const float* values = read(stretch.offset + done, length);
        for (int i = 0; i < length; ++i) {
          if (Histogram::is_counted(values[i])) visit(values[i]);
        }
      }
    };
    Histogram result{.min = INFINITY, .max = -INFINITY};
    for_values([&](float value) {
      result.min = std::min(result.min, value);
      result.max = std::max(result.max, value);
      result.sum += value;
      result.sum_of_squares += static_cast<double>(value) * value;
    });
    for_values([&](float value) { ++result.counts[Histogram::bin_of(value, result.min, result.max)]; });
    k.histograms[tensor] = result;
  });
}

}  // namespace kiln::kernels
