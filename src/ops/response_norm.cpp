#include "kernels/response_norm.h"

#include "ops/internal.h"

namespace kiln {
namespace {

struct ResponseNormOp {
  static constexpr const char* kName = "response_norm";
  Tensor x, y;
  kernels::ResponseWindow window;

  Tensors inputs() const { return {x}; }
  Tensors outputs() const { return {y}; }

  void gradient(Gradients& gradients) const {
    using K = kernels::ResponseNormGradient;
    const Tensor dx = like(x);
    record_launch(
        Draft(K{.window = window}).reads(&K::x, x).reads(&K::dy, gradients.of(y)).writes(&K::dx, dx));
    gradients.add(x, dx);
  }

  void lower() const {
    using K = kernels::ResponseNorm;
    emit(x.graph(), K{.window = window}).reads(&K::x, x).writes(&K::y, y);
  }
};

}  // namespace

Tensor local_response_norm(Tensor x, const ResponseNormOptions& options) {
  constexpr int kMaxChannels = 2048;
  check_image("local_response_norm", x);
  x.graph().check(x.channels() <= kMaxChannels, "local_response_norm takes up to {} channels, not {}",
                  kMaxChannels, x.channels());
  x.graph().check(options.window > 0 && options.window % 2 == 1 && options.k > 0 && options.alpha >= 0,
                  "local_response_norm takes an odd window, a positive k and an alpha from 0 up");
  const kernels::ResponseWindow window{.dtype = x.dtype(),
                                       .rows = elements(x.shape()) / x.channels(),
                                       .channels = x.channels(),
                                       .radius = options.window / 2,
                                       .alpha = options.alpha,
                                       .beta = options.beta,
                                       .k = options.k};
  return record(ResponseNormOp{x, like(x), window}).y;
}

}  // namespace kiln
