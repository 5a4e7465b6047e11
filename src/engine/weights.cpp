#include "engine/weights.h"

#include "base/check.h"
#include "kernels/elementwise.h"

namespace kiln {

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

std::vector<float> Weights::download() const {
  std::vector<float> values(size_);
  device_->copy_now(values.data(), master_.get(), values.size() * sizeof(float));
  return values;
}

void Weights::refresh() {
  mark_changed();
  if (precision_ == DType::fp32) return;
  device_->run_now(KernelCall(kernels::Convert{
      .from = DType::fp32, .to = precision_, .count = size_, .x = master_.get(), .y = half_.get()}));
}

}  // namespace kiln
