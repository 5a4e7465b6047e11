#include "kernels/response_norm.h"

#include "ops/internal.h"

namespace kiln {

Tensor local_response_norm(Tensor x, const ResponseNormOptions& options) {
  using kernels::ResponseNorm;
  using kernels::ResponseNormGradient;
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
  const auto backward = [=](Call<ResponseNorm> forward, Gradients& gradients) {
    const Tensor dy = gradients.of(forward[&ResponseNorm::y]);
    gradients.add(x, emit(x.graph(), ResponseNormGradient{.window = window})
                         .reads(&ResponseNormGradient::x, x)
                         .reads(&ResponseNormGradient::dy, dy)
                         .writes(&ResponseNormGradient::dx, type_of(x)));
  };
  return emit(x.graph(), ResponseNorm{.window = window})
      .reads(&ResponseNorm::x, x)
      .backward(backward)
      .writes(&ResponseNorm::y, type_of(x));
}

}  // namespace kiln
