#include "kernels/softmax.h"

#include "ops/internal.h"

namespace kiln {

Tensor softmax(Tensor x, float temperature) {
  using kernels::Softmax;
  using kernels::SoftmaxGradient;
  check_floating("softmax", x);
  x.graph().check(!x.shape().empty(), "softmax cannot take a scalar");
  x.graph().check(temperature > 0, "softmax takes a positive temperature, not {}", temperature);
  const kernels::SoftmaxShape shape{x.dtype(), elements(x.shape()) / x.channels(), x.channels(),
                                    1 / temperature};
  const auto backward = [=](Call<Softmax> forward, Gradients& gradients) {
    const Tensor y = forward[&Softmax::y];
    const Tensor dy = gradients.of(y);
    gradients.add(x, emit(x.graph(), SoftmaxGradient{.shape = shape})
                         .reads(&SoftmaxGradient::y, y)
                         .reads(&SoftmaxGradient::dy, dy)
                         .writes(&SoftmaxGradient::dx, type_of(x)));
  };
  return emit(x.graph(), Softmax{.shape = shape})
      .reads(&Softmax::x, x)
      .backward(backward)
      .writes(&Softmax::y, type_of(x));
}

}  // namespace kiln
