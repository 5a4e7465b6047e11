#include "step/weights.h"

#include <algorithm>

#include "base/check.h"
#include "base/half.h"
#include "kernels/elementwise.h"

namespace kiln {

std::vector<float> download(Device& device, const Buffer& buffer, DType dtype, size_t count) {
  std::vector<float> values(count);
  std::vector<uint16_t> stored(dtype == DType::fp32 ? 0 : count);
  device.copy_now(stored.empty() ? static_cast<void*>(values.data()) : stored.data(), buffer.get(),
                  count * size_of(dtype));
  std::ranges::transform(stored, values.begin(), dtype == DType::bf16 ? from_bf16 : from_fp16);
  return values;
}

Weights::Weights(Device& device, DType precision, int64_t size, Buffer master, Buffer half)
    : device_(&device),
      precision_(precision),
      size_(size),
      master_(std::move(master)),
      half_(std::move(half)) {
  if (!half_ && precision != DType::fp32) half_ = device.allocate(size * size_of(precision), Memory::device);
}

void Weights::upload(std::span<const float> values) {
  require(std::ssize(values) == size_, "{} weights were given for a buffer of {}", values.size(), size_);
  device_->copy_now(master_.get(), values.data(), values.size_bytes());
  refresh();
}

void Weights::refresh() {
  mark_changed();
  if (precision_ == DType::fp32) return;
  device_->run_now(KernelCall(kernels::Convert{
      .from = DType::fp32, .to = precision_, .count = size_, .x = master_.get(), .y = half_.get()}));
}

}  // namespace kiln
