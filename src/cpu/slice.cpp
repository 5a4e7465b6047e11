#include "cpu/slice.h"

namespace kiln::cpu {

void Scaling::operator()(View<const float> x, int count, Pixel* y, Pixel* derivatives) const {
  activation.visit([&](auto functor) {
    vectorized([&, count](int64_t) {
      // Copies, which no store can change, stay in registers.
      const auto f = functor;
      const Pixel a = scale, b = shift;
      const auto z = [&a, &b, x](int p, int lane) {
        return kernels::scale_shift(x[p][lane], a[lane], b[lane]);
      };
      if (derivatives == nullptr)
        return for_lanes(count, [&, y](int p, int lane) { y[p][lane] = f(z(p, lane)); });
      for_lanes(count, [&, y, derivatives](int p, int lane) {
        const float input = z(p, lane);
        derivatives[p][lane] = f.derivative(input);
        y[p][lane] = f(input);
      });
    });
  });
}

}  // namespace kiln::cpu
