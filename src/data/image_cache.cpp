#include "data/image_cache.h"

namespace kiln::data {
namespace {

constexpr int64_t kMaxImages = 1'000'000;

}  // namespace

ImageCache::ImageCache(const Source& source, int64_t budget_bytes)
    : source_(source),
      by_index_(source.size() <= kMaxImages ? source.size() : 0),
      bytes_left_(budget_bytes) {}

void ImageCache::open(int64_t index, Decoder& decoder) {
  if (by_index_.empty() || source_.raw_shape()) return decoder.open(source_, index);
  if (const Image* kept = by_index_[index]) return decoder.open(kept->view());
  decoder.open(source_, index);
  if (decoder.size().area() > kMaxPixels) return;

  // Decoded whole even when there is no room for it, or DCT scaling could make the two cases differ.
  const ImageView pixels = decoder.decode_all();
  decoder.open(pixels);
  const std::scoped_lock lock(mutex_);
  if (pixels.shape().bytes() > bytes_left_ || by_index_[index] != nullptr) return;
  bytes_left_ -= pixels.shape().bytes();
  copy(pixels, images_.emplace_back().reset(pixels.shape()));
  by_index_[index] = &images_.back();
}

}  // namespace kiln::data
