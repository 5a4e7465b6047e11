#include <span>

#include "cpu/element.h"
#include "tasks/keypoints/kernels.h"

namespace kiln::kernels {

using namespace cpu;

void run(const FocalLoss& k) {
  static_assert(FocalLoss::kPartSize == kTile);
  for_tiles(k.count(), [&](int64_t offset, int length) {
    TileReader read(k.dtype, k.logits);
    const float* logits = read(offset, length);
    FocalSums sums;
    for (int i = 0; i < length; ++i) k.add(sums, offset + i, logits[i]);
    k.parts[offset / kTile] = sums;
  });
  FocalSums total;
  for (const FocalSums& part : std::span(k.parts, k.part_count()))
    total = {total.loss + part.loss, total.peaks + part.peaks};
  k.finish(total);
}

void run(const FocalGradient& k) {
  for_tiles(k.grid.elements(k.grid.types), [&](int64_t offset, int length) {
    TileReader read(k.dtype, k.logits);
    const float* logits = read(offset, length);
    TileWriter(k.dtype, k.d_logits).each(offset, length, [&](int i) {
      return k.gradient(offset + i, logits[i]);
    });
  });
}

void run(const PointLosses& k) {
  const auto read = [&](const void* map, int64_t element) { return read_element(k.dtype, map, element); };
  PointSums total;
  for (int image = 0; image < k.grid.batch; ++image) {
    float present = 0;
    for (int n = 0; n < k.grid.instances; ++n) present += k.find_mean(image, n, read) ? 1 : 0;
    for (int n = 0; n < k.grid.instances; ++n) k.add(total, image, n, present, read);
  }
  k.finish(total);
}

void run(const PointGradients& k) {
  for_tiles(k.grid.elements(k.grid.types), [&](int64_t offset, int length) {
    TileWriter(k.dtype, k.d_embeddings).each(offset, length, [&](int i) {
      return k.of_embedding(offset + i);
    });
  });
  for_tiles(k.grid.elements(2), [&](int64_t offset, int length) {
    TileWriter(k.dtype, k.d_offsets).each(offset, length, [&](int i) { return k.of_offset(offset + i); });
  });
}

}  // namespace kiln::kernels
