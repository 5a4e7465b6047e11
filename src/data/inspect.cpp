#include "data/inspect.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <mutex>

#include "data/decoder.h"
#include "data/workers.h"
#include "kiln/error.h"

namespace kiln::data {
namespace {

void draw_mixed(ImageView own, ImageView partner, const ImageMix& mix, MutableView to) {
  for (int y = 0; y < to.height; ++y) {
    for (int i = 0; i < to.row_bytes(); ++i) {
      to.row(y)[i] = std::lround(std::lerp(partner.row(y)[i], own.row(y)[i], mix.weight));
    }
  }
  const Rect box{mix.left, mix.top, mix.right - mix.left, mix.bottom - mix.top};
  if (box.width > 0) copy(partner.crop(box), to.crop(box));
}

}  // namespace

std::vector<BadImage> find_bad_images(const Source& source, const Preprocessing& options, int workers) {
  std::deque<Decoder> decoders;
  for (int i = 0; i < workers; ++i) decoders.emplace_back(options);
  std::mutex mutex;
  std::vector<BadImage> bad;
  parallel_for(source.size(), workers, [&](int worker, int64_t index) {
    try {
      decoders[worker].open(source, index);
      decoders[worker].decode_all();
    } catch (const Error& error) {
      const std::scoped_lock lock(mutex);
      bad.push_back({index, error.what()});
    }
  });
  std::ranges::sort(bad, {}, &BadImage::index);
  return bad;
}

Image contact_sheet(const Batch& batch, int count, const std::function<void(const Sample&)>& mark) {
  const ImageShape shape = batch.sample(0).pixels.shape();
  constexpr int kGap = 2;
  const int columns = static_cast<int>(std::ceil(std::sqrt(count)));
  const int rows = (count + columns - 1) / columns;
  const Size cell{shape.width + kGap, shape.height + kGap};
  Image sheet;
  const MutableView canvas =
      sheet.reset({columns * cell.width - kGap, rows * cell.height - kGap, shape.channels});
  std::fill_n(canvas.pixels, canvas.shape().bytes(), 255);

  for (int i = 0; i < count; ++i) {
    const Rect place{i % columns * cell.width, i / columns * cell.height, shape.width, shape.height};
    Sample sample = batch.sample(i);
    draw_mixed(sample.pixels, batch.sample(batch.mixes[i].partner).pixels, batch.mixes[i],
               canvas.crop(place));
    sample.pixels = canvas.crop(place);
    mark(sample);
  }
  return sheet;
}

}  // namespace kiln::data
