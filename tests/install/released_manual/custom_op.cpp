#include <kiln/custom_op.h>
#include <kiln/gradient_check.h>

#include <cstdio>

using namespace kiln;

#include "library_1.h"

// The gradient of a factor: the sum of x * dy over its column.
struct ColumnProducts {
  static constexpr const char* kName = "column_products";
  int64_t columns;

  KILN_HOST_DEVICE float operator()(int64_t column, Input x, Input dy) const {
    float sum = 0;
    for (int64_t i = column; i < x.count; i += columns) sum += x[i] * dy[i];
    return sum;
  }
};

Tensor scale(Tensor x, Tensor factors) {
#include "library_1_last.h"
  return with_gradient(y, {x, factors}, [=](Tensor dy) {
    return std::vector{custom_op(Scale{}, x.shape(), dy, factors),
                       custom_op(ColumnProducts{x.channels()}, factors.shape(), x, dy)};
  });
}

int main() {
#include "library_2.h"
  return check.passed ? 0 : 1;
}
