#include "kernels/elementwise.h"

#include "ops/channelwise.h"
#include "ops/tail.h"

namespace kiln {
namespace {

using kernels::ActivationGradient;
using kernels::AddActivate;
using kernels::Convert;
using kernels::Dropout;
using kernels::kNoActivation;
using kernels::PadChannels;

void add_activate_backward(Call<AddActivate> forward, Gradients& gradients) {
  const Tensor g = gradient_before_activation(forward[&AddActivate::y], forward->slope, gradients);
  gradients.add(forward[&AddActivate::a], g);
  gradients.add(forward[&AddActivate::b], g);
}

// add, then activation.
bool absorb_activation(Node& self, Node& consumer) {
  const Call<AddActivate> add(self);
  const auto next = Call<AddActivate>::match(consumer);
  if (!next || (*next)[&AddActivate::b] || add->slope != kNoActivation) return false;
  add->slope = (*next)->slope;
  add.writes(&AddActivate::y, (*next)[&AddActivate::y]);
  return true;
}

Tensor add_activate(Tensor a, Tensor b, float slope) {
  const auto call =
      emit(a.graph(), AddActivate{.dtype = a.dtype(), .count = elements(a.shape()), .slope = slope});
  call.reads(&AddActivate::a, a).reads(&AddActivate::b, b).backward(add_activate_backward);
  call.node().absorb = absorb_activation;
  return call.writes_over(&AddActivate::y, &AddActivate::a);
}

Tensor convert(Tensor x, DType dtype, float factor) {
  check_floating("cast", x);
  const Tensor y = x.graph().temporary({dtype, x.shape()});
  check_floating("cast", y);
  Call<Convert>(copy_into(y, x, factor)).backward([x, y, factor](Call<Convert>, Gradients& gradients) {
    gradients.add(x, convert(gradients.of(y), x.dtype(), factor));
  });
  return y;
}

Call<Dropout> drop(Tensor x, const Dropout& kernel) {
  const auto call = emit(x.graph(), kernel).reads(&Dropout::x, x).reads(&Dropout::key, x.graph().noise_key());
  call.writes_over(&Dropout::y, &Dropout::x);
  return call;
}

void dropout_backward(Call<Dropout> forward, Gradients& gradients) {
  gradients.add(forward[&Dropout::x],
                drop(gradients.of(forward[&Dropout::y]), forward.kernel())[&Dropout::y]);
}

}  // namespace

Tensor gradient_before_activation(Tensor y, float slope, Gradients& gradients) {
  if (slope == kNoActivation) return gradients.of(y);
  const auto [dy, dy2] = gradients.terms_of(y);
  return emit(y.graph(), ActivationGradient{.dtype = y.dtype(), .count = elements(y.shape()), .slope = slope})
      .reads(&ActivationGradient::y, y)
      .reads(&ActivationGradient::dy, dy)
      .reads(&ActivationGradient::dy2, dy2)
      .writes_over(&ActivationGradient::dx, &ActivationGradient::dy);
}

Tensor gradient_before_activation(Tensor y, Activation activation, Tensor derivatives, Gradients& gradients) {
  using Sums = kernels::ChannelGradientSums;
  const auto [dy, dy2] = gradients.terms_of(y);
  const auto sums = emit(y.graph(), Sums{.matrix = matrix_of(y), .activation = activation});
  sums.reads(&Sums::dy, dy).reads(&Sums::dy2, dy2).reads(&Sums::derivatives, derivatives);
  sums.writes(&Sums::partials, partials_of(sums->matrix));
  return sums.writes_over(&Sums::g, &Sums::dy);
}

void check_floating(const char* op, Tensor x) {
  require(bool(x), "{} was given no tensor", op);
  x.graph().check(std::ranges::count(kPrecisions, x.dtype()) > 0, "{} takes fp32, bf16 or fp16, not {}", op,
                  name_of(x.dtype()));
}

void check_image(const char* op, Tensor x) {
  check_floating(op, x);
  x.graph().check(x.shape().size() == 4, "{} takes [batch, height, width, channels], not {}", op,
                  to_string(x.shape()));
}

Tensor operator+(Tensor a, Tensor b) {
  check_floating("add", a);
  check_floating("add", b);
  a.graph().check(type_of(a) == type_of(b), "cannot add {} {} and {} {}", name_of(a.dtype()),
                  to_string(a.shape()), name_of(b.dtype()), to_string(b.shape()));
  return add_activate(a, b, kNoActivation);
}

Tensor operator*(Tensor x, float factor) { return convert(x, x.dtype(), factor); }

Tensor cast(Tensor x, DType dtype) { return x.dtype() == dtype ? x : convert(x, dtype, 1); }

Tensor activate(Tensor x, Activation activation) {
  using kernels::ChannelAffine;
  check_floating(activation.name(), x);
  if (activation.is<kernels::Rectifier>()) {
    const float slope = activation.parameter;
    x.graph().check(slope >= 0 && slope <= 1, "leaky_relu takes a slope from 0 to 1, not {}", slope);
    return add_activate(x, {}, slope);
  }
  x.graph().check(!x.shape().empty(), "{} cannot take a scalar", activation.name());
  return emit(x.graph(), ChannelAffine{.matrix = matrix_of(x), .activation = activation})
      .reads(&ChannelAffine::x, x)
      .backward([](Call<ChannelAffine> forward, Gradients& gradients) {
        const Tensor y = forward[&ChannelAffine::y];
        const Tensor derivatives = forward.writes(&ChannelAffine::derivatives, type_of(y));
        gradients.add(forward[&ChannelAffine::x],
                      gradient_before_activation(y, forward->activation, derivatives, gradients));
      })
      .writes_over(&ChannelAffine::y, &ChannelAffine::x);
}

Tensor dropout(Tensor x, float rate) {
  check_floating("dropout", x);
  Graph& graph = x.graph();
  graph.check(rate >= 0 && rate < 1, "dropout takes a rate from 0 to below 1, not {}", rate);
  if (rate == 0 || !graph.options().training) return x;
  const Dropout kernel{
      .dtype = x.dtype(), .count = elements(x.shape()), .rate = rate, .site = graph.next_noise_site()};
  return drop(x, kernel).backward(dropout_backward)[&Dropout::y];
}

Tensor pad_channels(Tensor x, int before, int after) {
  check_floating("pad_channels", x);
  x.graph().check(!x.shape().empty(), "pad_channels cannot pad a scalar");
  Shape shape = x.shape();
  shape.back() += before + after;
  const PadChannels kernel{.dtype = x.dtype(),
                           .rows = elements(x.shape()) / x.channels(),
                           .x_channels = x.channels(),
                           .y_channels = static_cast<int>(shape.back()),
                           .before = before};
  return emit(x.graph(), kernel)
      .reads(&PadChannels::x, x)
      .backward([=](Call<PadChannels> forward, Gradients& gradients) {
        gradients.add(x, pad_channels(gradients.of(forward[&PadChannels::y]), -before, -after));
      })
      .writes(&PadChannels::y, {x.dtype(), shape});
}

}  // namespace kiln
