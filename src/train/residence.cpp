#include "train/residence.h"

#include "base/console.h"
#include "data/resident.h"

namespace kiln::train {

std::vector<uint8_t> images_to_keep_on(const Device& device, const TrainOptions& options,
                                       const data::Source& images) {
  const data::LoaderOptions& loader = options.loader;
  const int64_t bytes = images.size() * loader.preprocessing.shape().bytes();
  // Another task may prepare its samples in a way of its own.
  const bool is_possible = options.description.task == "classification" && options.task->fields().empty() &&
                           !options.growth.first_height && data::is_only_placed(loader.augmentation) &&
                           bytes <= INT32_MAX;
  const bool is_small = loader.preprocessing.shape().bytes() <= 3 * data::ImageCache::kMaxPixels &&
                        bytes <= int64_t{loader.cache_mb} * 1'000'000 &&
                        static_cast<size_t>(bytes) <= device.free_bytes() / 32;
  require(is_possible || options.data_on_device != "always",
          "--data-on-device always needs a classifier, under 2 GB of pixels, --crop pad or none, and no "
          "other augmentation than --hflip and mixing");
  const bool suits = options.data_on_device == "auto" && device.kind() == "cuda" && is_possible && is_small;
  if (!suits && options.data_on_device != "always") return {};
  std::vector<uint8_t> pixels = data::decode_all(images, loader);
  if (pixels.empty()) {
    console::info("Input:  the host augments, since some training images are bad");
  } else {
    console::info("Input:  the training images stay on the device, in {}",
                  console::format_bytes(static_cast<double>(bytes)));
  }
  return pixels;
}

}  // namespace kiln::train
