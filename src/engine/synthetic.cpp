#include "engine/synthetic.h"

#include <algorithm>

namespace kiln {

SyntheticBatch::SyntheticBatch(Device& device, const Task& task, int batch, int64_t first)
    : buffer_(batch, {task.setup().image_size, task.setup().image_size, task.setup().channels}, task.fields(),
              [&](size_t bytes) { return device.allocate(bytes, Memory::pinned); }) {
  for (int number = 0; number < batch; ++number) {
    Random random(0, RandomUse::synthetic, first + number);
    const auto label = static_cast<int32_t>(random.below(std::max(task.setup().options.classes, 1)));
    const data::Sample sample = buffer_.sample(number, first + number, label);
    buffer_.targets[number] = {.label = label};
    buffer_.mixes[number] = {};
    std::generate_n(sample.pixels.pixels, sample.pixels.shape().bytes(),
                    [&] { return static_cast<uint8_t>(random.bits()); });
    data::clear_fields(sample);
    task.invent(random, sample);
  }
}

}  // namespace kiln
