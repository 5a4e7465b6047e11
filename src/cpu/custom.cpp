#include "cpu/custom.h"

#include "cpu/tile.h"

namespace kiln::cpu {

void run(const CustomKernel& k) {
  for_tiles(k.result.count, [&](int64_t offset, int length) {
    TileWriter(k.result.dtype, k.result.data)(offset, length,
                                              [&](float* values) { k.on_cpu(k, offset, length, values); });
  });
}

}  // namespace kiln::cpu
