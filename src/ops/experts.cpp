#include "kernels/experts.h"

#include "ops/internal.h"

namespace kiln {
namespace {

using kernels::MixExperts;
using kernels::MixExpertsGradient;

void mix_experts_backward(Call<MixExperts> forward, Gradients& gradients) {
  const Tensor x = forward[&MixExperts::x];
  const Tensor shares = forward[&MixExperts::shares];
  const Tensor dy = gradients.of(forward[&MixExperts::y]);
  const auto call = emit(x.graph(), MixExpertsGradient{.shape = forward->shape});
  call.reads(&MixExpertsGradient::x, x)
      .reads(&MixExpertsGradient::shares, shares)
      .reads(&MixExpertsGradient::dy, dy);
  const Tensor dx = call.writes_over(&MixExpertsGradient::dx, &MixExpertsGradient::x);
  const Tensor d_shares = call.writes(&MixExpertsGradient::d_shares, type_of(shares));
  gradients.add(x, dx);
  gradients.add(shares, d_shares);
}

}  // namespace

Tensor mix_experts(Tensor x, Tensor shares) {
  check_image("mix_experts", x);
  check_floating("mix_experts", shares);
  Shape shape = x.shape();
  x.graph().check(shares.shape().size() == 2 && shares.shape()[0] == shape[0] &&
                      shares.dtype() == x.dtype() && x.channels() % shares.channels() == 0,
                  "mix_experts of {} {} needs shares [{}, a divisor of {}] of that type, not {} {}",
                  name_of(x.dtype()), to_string(shape), shape[0], x.channels(), name_of(shares.dtype()),
                  to_string(shares.shape()));
  shape[3] /= shares.channels();
  const MixExperts kernel{.shape = {x.dtype(), shape[0], static_cast<int>(shape[1] * shape[2]),
                                    shares.channels(), static_cast<int>(shape[3])}};
  return emit(x.graph(), kernel)
      .reads(&MixExperts::x, x)
      .reads(&MixExperts::shares, shares)
      .backward(mix_experts_backward)
      .writes(&MixExperts::y, {x.dtype(), shape});
}

}  // namespace kiln
