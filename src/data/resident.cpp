#include "data/resident.h"

namespace kiln::data {

bool is_only_placed(const Augmentation& augmentation) {
  const ColorJitter& jitter = augmentation.jitter;
  return (augmentation.crop == Crop::padded || augmentation.crop == Crop::centre) &&
         augmentation.erase_probability == 0 && jitter.brightness == 0 && jitter.contrast == 0 &&
         jitter.saturation == 0 && !augmentation.policy && augmentation.vflip == 0 &&
         augmentation.grey_probability == 0 && augmentation.blur_probability == 0;
}

std::vector<uint8_t> decode_all(const Source& source, const LoaderOptions& options) {
  constexpr int kBatch = 512;
  Loader loader(source, {.mode = Mode::evaluation,
                         .preprocessing = options.preprocessing,
                         .batch_size = kBatch,
                         .workers = options.workers,
                         .cache_mb = 0});
  const int64_t bytes = options.preprocessing.shape().bytes();
  std::vector<uint8_t> pixels;
  pixels.reserve(source.size() * bytes);
  loader.start();
  for (int64_t step = 0; step < loader.steps_per_epoch(); ++step) {
    const Batch batch = loader.next();
    if (batch.bad > 0) return {};
    pixels.insert(pixels.end(), batch.pixels.begin(), batch.pixels.begin() + batch.count() * bytes);
  }
  return pixels;
}

}  // namespace kiln::data
