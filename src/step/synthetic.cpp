#include "step/synthetic.h"

#include <algorithm>

#include "task/batches.h"

namespace kiln {

SyntheticBatch::SyntheticBatch(Device& device, const Task& task, int batch, int64_t first)
    : buffer_(batch, task.setup().input_shape(), training_fields(task),
              [&](size_t bytes) { return device.allocate(bytes, Memory::pinned); }) {
  for (int number = 0; number < batch; ++number) {
    Random random(0, RandomUse::synthetic, first + number);
    const auto label = static_cast<int32_t>(random.below(std::max(task.setup().options.classes, 1)));
    const data::Sample sample = buffer_.sample(number, first + number, label);
    std::generate_n(sample.pixels.pixels, sample.pixels.shape().bytes(),
                    [&] { return static_cast<uint8_t>(random.bits()); });
    invent_fields(task, random, sample);
  }
}

}  // namespace kiln
