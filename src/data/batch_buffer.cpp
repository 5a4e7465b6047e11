#include "data/batch_buffer.h"

#include <algorithm>

namespace kiln::data {

BatchBuffer::BatchBuffer(int count, ImageShape shape, std::span<const Field> fields,
                         const Allocator& allocate, bool is_placed)
    : shape_(shape), field_count_(fields.size()) {
  constexpr size_t kAlignment = 256;
  std::vector<size_t> item_bytes{static_cast<size_t>(shape.bytes())};
  for (const Field& field : fields) item_bytes.push_back(field.bytes());
  std::vector<size_t> starts{0};
  for (const size_t bytes : item_bytes)
    starts.push_back(starts.back() + (count * bytes + kAlignment - 1) / kAlignment * kAlignment);

  memory_ = allocate(starts.back() + (is_placed ? count * sizeof(ImagePlacement) : 0));
  const auto array = [&](size_t part) { return memory_.get() + starts[part]; };
  for (size_t part = 0; part < item_bytes.size(); ++part) addresses_.push_back(array(part));
  pixels = {reinterpret_cast<uint8_t*>(array(0)), count * item_bytes[0]};
  if (is_placed) {
    placements = {reinterpret_cast<ImagePlacement*>(array(item_bytes.size())), static_cast<size_t>(count)};
    addresses_[0] = placements.data();
  }
  for (int sample = 0; sample < count; ++sample) {
    for (size_t part = 1; part < item_bytes.size(); ++part)
      fields_.emplace_back(array(part) + sample * item_bytes[part], item_bytes[part]);
  }
}

Sample BatchBuffer::sample(int number, int64_t index, int32_t label) const {
  return {.index = index,
          .label = label,
          .pixels = MutableView::packed(&pixels[number * shape_.bytes()], shape_),
          .fields = std::span(fields_).subspan(number * field_count_, field_count_)};
}

void clear_fields(const Sample& sample) {
  for (const std::span<std::byte> field : sample.fields) std::ranges::fill(field, std::byte{0});
}

}  // namespace kiln::data
