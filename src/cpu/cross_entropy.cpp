#include "kernels/cross_entropy.h"

#include "cpu/tile.h"

namespace kiln::kernels {

using namespace cpu;

namespace {

RowScore score_row(const CrossEntropy& k, int64_t row) {
  const ClassTarget target = k.targets[row];
  const bool labelled = target.label != kNoLabel;
  const int64_t start = row * k.classes;
  TileReader read(k.dtype, k.logits);
  const auto for_pieces = [&](const auto& body) {
    for (int first = 0; first < k.classes; first += kTile) {
      const int count = std::min(kTile, k.classes - first);
      body(first, count, read(start + first, count));
    }
  };

  float maximum = -INFINITY;
  RowSums sums;
  if (labelled) {
    for_pieces([&](int, int count, const float* logits) {
      maximum = std::max(maximum, *std::max_element(logits, logits + count));
    });
    const int true_class = CrossEntropy::true_class(target);
    if (!k.is_class(true_class)) maximum = NAN;  // Spoils the loss and the gradient.
    const float true_logit = k.is_class(true_class) ? *read(start + true_class, 1) : NAN;
    for_pieces([&](int first, int count, const float* logits) {
      for (int i = 0; i < count; ++i) k.add(sums, target, first + i, logits[i], maximum, true_logit);
    });
  }
  if (k.d_logits != nullptr) {
    for_pieces([&](int first, int count, const float* logits) {
      TileWriter(k.dtype, k.d_logits).each(start + first, count, [&](int i) {
        return labelled ? k.gradient(sums, target, first + i, logits[i], maximum) : 0;
      });
    });
  }
  return labelled ? k.score(sums, target) : RowScore{};
}

}  // namespace

void run(const CrossEntropy& k) {
  parallel_for(k.batch, [&](int64_t row) { k.rows[row] = score_row(k, row); });
  RowScore total;
  for (int row = 0; row < k.batch; ++row) {
    total = {total.loss + k.rows[row].loss, total.top1 + k.rows[row].top1, total.top5 + k.rows[row].top5};
  }
  *k.loss = total.loss / static_cast<float>(k.batch);
  *k.top1 = total.top1;
  *k.top5 = total.top5;
}

}  // namespace kiln::kernels
