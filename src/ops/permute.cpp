// Ops that put the axes in another order.
#include <fmt/ranges.h>

#include "ops/rearrange.h"

namespace kiln {

std::string ops::Permute::attributes() const { return fmt::format("{}", fmt::join(axes, ", ")); }

void ops::Permute::gradient(Gradients& gradients) const {
  std::vector<int> inverse(axes.size());
  for (int place = 0; place < std::ssize(axes); ++place) inverse[axes[place]] = place;
  gradients.add(x, permute(gradients.of(y), inverse));
}

std::vector<ops::Permute::AxisRun> ops::Permute::runs() const {
  std::vector<AxisRun> found;
  for (const int axis : axes) {
    const AxisRun own{x.shape()[axis], elements(Shape(x.shape().begin() + axis + 1, x.shape().end()))};
    if (own.extent == 1) continue;
    if (!found.empty() && found.back().stride == own.extent * own.stride) {
      found.back() = {found.back().extent * own.extent, own.stride};
    } else {
      found.push_back(own);
    }
  }
  return found;
}

void ops::Permute::lower() const {
  const std::vector<AxisRun> moved = runs();
  const int64_t count = elements(x.shape());
  const bool swaps_last_two =
      moved.size() == 2 || (moved.size() == 3 && moved[0].extent * moved[0].stride == count);
  if (swaps_last_two) {
    using K = kernels::Transpose;
    const int64_t rows = moved.back().extent;
    const int64_t columns = moved.back().stride;
    const K kernel{
        .dtype = x.dtype(), .matrices = count / (rows * columns), .rows = rows, .columns = columns};
    emit(x.graph(), kernel).reads(&K::x, x).writes(&K::y, y);
    return;
  }
  using K = kernels::Permute;
  K kernel{.dtype = x.dtype(), .count = static_cast<uint32_t>(count)};
  std::ranges::fill(kernel.extents, 1);
  for (size_t i = 0, place = K::kAxes - moved.size(); i < moved.size(); ++i, ++place) {
    kernel.extents[place] = static_cast<uint32_t>(moved[i].extent);
    kernel.strides[place] = static_cast<uint32_t>(moved[i].stride);
  }
  emit(x.graph(), kernel).reads(&K::x, x).writes(&K::y, y);
}

Tensor permute(Tensor x, const std::vector<int>& axes) {
  check_floating("permute", x);
  ops::Permute op{x, {}, axes};
  for (int& axis : op.axes) axis = checked_axis("permute", x, axis);
  x.graph().check(std::ranges::is_permutation(op.axes, all_axes(x)),
                  "permute needs each axis of {} once, not {{{}}}", to_string(x.shape()),
                  fmt::join(axes, ", "));
  Shape shape;
  for (const int axis : op.axes) shape.push_back(x.shape()[axis]);
  const size_t runs = op.runs().size();
  if (runs <= 1) return reshape(x, shape);
  x.graph().check(runs <= kernels::Permute::kAxes,
                  "permute can part {} groups of axes, not {}: do it in two steps", kernels::Permute::kAxes,
                  runs);
  op.y = x.graph().temporary({x.dtype(), shape});
  return record(op).y;
}

Tensor transpose(Tensor x) {
  check_floating("transpose", x);
  std::vector<int> axes = all_axes(x);
  x.graph().check(axes.size() >= 2, "transpose takes [..., rows, columns], not {}", to_string(x.shape()));
  std::swap(axes.end()[-2], axes.back());
  return permute(x, axes);
}

}  // namespace kiln
