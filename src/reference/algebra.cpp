#include "reference/algebra.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace kiln::reference {
namespace {

// A place in an array, with an entry for each axis.
using Index = std::vector<int64_t>;

// The last axes line up, and along one of extent 1 every place is the same.
int64_t offset_of(const Shape& shape, const Index& index) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    offset = offset * shape[axis] + index[index.size() - shape.size() + axis] % shape[axis];
  return offset;
}

Real value_at(const Array& x, const Index& index) { return x.values[offset_of(x.shape, index)]; }

void for_each_index(const Shape& shape, const std::function<void(const Index&)>& visit) {
  Index index(shape.size());
  for (int64_t left = elements(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];) index[axis] = 0;
  }
}

Array tabulate(const Shape& shape, const std::function<Real(Index)>& value) {
  Array result(shape);
  auto next = result.values.begin();
  for_each_index(shape, [&](const Index& index) { *next++ = value(index); });
  return result;
}

int64_t from_start(int64_t place, size_t extent) {
  return place < 0 ? place + static_cast<int64_t>(extent) : place;
}

Real total(const std::vector<Real>& values) { return std::accumulate(values.begin(), values.end(), Real()); }
Real average(const std::vector<Real>& values) { return total(values) / static_cast<double>(values.size()); }

// The mean of the maxima, so that they share the gradient, with none of the mean's rounding.
Real largest(const std::vector<Real>& values) {
  const double best = std::ranges::max(values, {}, &Real::value).value;
  std::vector<Real> winners = values;
  std::erase_if(winners, [&](Real value) { return value.value != best; });
  return Tape::current().record(best, average(winners), 1);
}

Array reduce(const Array& x, const std::vector<int>& axes, bool keep,
             Real (*combine)(const std::vector<Real>&)) {
  Shape kept = x.shape;
  Shape dropped = x.shape;
  for (const int axis : axes) {
    kept[from_start(axis, kept.size())] = 1;
    dropped[from_start(axis, kept.size())] = 0;
  }
  std::erase(dropped, 0);
  std::vector<std::vector<Real>> groups(elements(kept));
  for_each_index(x.shape,
                 [&](const Index& index) { groups[offset_of(kept, index)].push_back(value_at(x, index)); });
  Array y(keep ? kept : dropped);
  std::ranges::transform(groups, y.values.begin(), combine);
  return y;
}

Array flattened(const Array& x) { return reshape(x, {elements(x.shape)}); }

}  // namespace

Array pairwise(const Operand& a, const Operand& b, Real (*formula)(Real, Real)) {
  Shape shape(std::max(a.shape.size(), b.shape.size()), 1);
  for (const Shape& own : {a.shape, b.shape}) {
    std::transform(own.rbegin(), own.rend(), shape.rbegin(), shape.rbegin(),
                   [](int64_t first, int64_t second) { return std::max(first, second); });
  }
  return tabulate(shape, [&](const Index& index) { return formula(value_at(a, index), value_at(b, index)); });
}

Real larger(Real a, Real b) { return largest({a, b}); }
Real smaller(Real a, Real b) { return 0 - larger(0 - a, 0 - b); }

Array clamp(Array x, float low, float high) {
  return each(std::move(x), [=](Real v) {
    return v.value < low ? Real(low) : v.value > high ? Real(high) : v;
  });
}

Array pow(Array x, float exponent) {
  return each(std::move(x), [power = double{exponent}](Real v) {
    return Tape::current().record(std::pow(v.value, power), v,
                                  power == 0 ? 0 : power * std::pow(v.value, power - 1));
  });
}

Array exp(Array x) {
  return each(std::move(x), [](Real v) { return exp(v); });
}
Array log(Array x) {
  return each(std::move(x), [](Real v) { return log(v); });
}
Array sqrt(Array x) {
  return each(std::move(x), [](Real v) { return sqrt(v); });
}
Array rsqrt(Array x) { return 1 / sqrt(std::move(x)); }
Array abs(Array x) {
  return each(std::move(x), [](Real v) { return larger(v, 0 - v); });
}
Array stop_gradient(Array x) {
  return each(std::move(x), [](Real v) { return Real(v.value); });
}

Array sum(const Array& x, const std::vector<int>& axes, bool keep) { return reduce(x, axes, keep, total); }
Array mean(const Array& x, const std::vector<int>& axes, bool keep) { return reduce(x, axes, keep, average); }
Array max(const Array& x, const std::vector<int>& axes, bool keep) { return reduce(x, axes, keep, largest); }
Array sum(const Array& x) { return sum(flattened(x), {0}); }
Array mean(const Array& x) { return mean(flattened(x), {0}); }
Array max(const Array& x) { return max(flattened(x), {0}); }

Array permute(const Array& x, const std::vector<int>& axes) {
  Shape shape;
  for (const int axis : axes) shape.push_back(x.shape[from_start(axis, axes.size())]);
  return tabulate(shape, [&](const Index& index) {
    Index source(index.size());
    for (size_t i = 0; i < axes.size(); ++i) source[from_start(axes[i], axes.size())] = index[i];
    return value_at(x, source);
  });
}

Array slice(const Array& x, int axis, int64_t begin, int64_t end) {
  const int64_t along = from_start(axis, x.shape.size());
  const int64_t first = from_start(begin, x.shape[along]);
  Shape shape = x.shape;
  shape[along] = from_start(end, x.shape[along]) - first;
  return tabulate(shape, [&](Index index) {
    index[along] += first;
    return value_at(x, index);
  });
}

Array concat(const std::vector<Array>& parts, int axis) {
  Shape shape = parts[0].shape;
  const int64_t along = from_start(axis, shape.size());
  shape[along] = 0;
  for (const Array& part : parts) shape[along] += part.shape[along];
  return tabulate(shape, [&](Index index) {
    auto part = parts.begin();
    for (; index[along] >= part->shape[along]; ++part) index[along] -= part->shape[along];
    return value_at(*part, index);
  });
}

}  // namespace kiln::reference
