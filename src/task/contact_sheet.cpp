#include "task/contact_sheet.h"

#include <algorithm>
#include <cmath>

#include "task/batches.h"
#include "task/class_labels.h"

namespace kiln {
namespace {

void draw_mixed(data::ImageView own, data::ImageView partner, const ImageMix& mix, data::MutableView to) {
  for (int y = 0; y < to.height; ++y) {
    for (int i = 0; i < to.row_bytes(); ++i) {
      to.row(y)[i] = std::lround(std::lerp(partner.row(y)[i], own.row(y)[i], mix.weight));
    }
  }
  const data::Rect box{mix.left, mix.top, mix.right - mix.left, mix.bottom - mix.top};
  if (box.width > 0) data::copy(partner.crop(box), to.crop(box));
}

}  // namespace

data::Image contact_sheet(const Task& task, std::span<const data::Sample> batch, int count) {
  const data::ImageShape shape = batch[0].pixels.shape();
  constexpr int kGap = 2;
  const int columns = static_cast<int>(std::ceil(std::sqrt(count)));
  const int rows = (count + columns - 1) / columns;
  const data::Size cell{shape.width + kGap, shape.height + kGap};
  data::Image sheet;
  const data::MutableView canvas =
      sheet.reset({columns * cell.width - kGap, rows * cell.height - kGap, shape.channels});
  std::fill_n(canvas.pixels, canvas.shape().bytes(), 255);

  for (int i = 0; i < count; ++i) {
    data::Sample shown = own_part(task, batch[i]);
    shown.pixels =
        canvas.crop({i % columns * cell.width, i / columns * cell.height, shape.width, shape.height});
    const ImageMix mix = task.traits().class_labels ? class_labels::mix_of(batch[i]) : ImageMix();
    draw_mixed(batch[i].pixels, batch[mix.partner].pixels, mix, shown.pixels);
    if (const auto* placement = task.as<OwnPlacement>()) placement->draw_targets(shown);
  }
  return sheet;
}

}  // namespace kiln
