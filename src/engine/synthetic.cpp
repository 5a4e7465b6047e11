#include "engine/synthetic.h"

#include <algorithm>

#include "base/random.h"
#include "kiln/batch.h"

namespace kiln {

SyntheticBatch::SyntheticBatch(Device& device, const Classifier& classifier, int batch, int64_t first) {
  const size_t image_bytes = size_t{1} * classifier.image_size * classifier.image_size * classifier.channels;
  images_ = device.allocate(batch * image_bytes, Memory::pinned);
  targets_ = device.allocate(batch * sizeof(ClassTarget), Memory::pinned);
  mixes_ = device.allocate(batch * sizeof(ImageMix), Memory::pinned);
  for (int sample = 0; sample < batch; ++sample) {
    Random random(0, RandomUse::synthetic, first + sample);
    const auto label = static_cast<int32_t>(random.below(classifier.options.classes));
    new (targets_.get() + sample * sizeof(ClassTarget)) ClassTarget{.label = label};
    new (mixes_.get() + sample * sizeof(ImageMix)) ImageMix{};
    std::generate_n(images_.get() + sample * image_bytes, image_bytes,
                    [&] { return static_cast<std::byte>(random.bits()); });
  }
}

}  // namespace kiln
