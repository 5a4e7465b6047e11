#include "kernels/counting.h"

#include "kernels/elementwise.h"
#include "ops/internal.h"

namespace kiln {
namespace {

using kernels::CountingLoss;
using kernels::CountingViews;
using kernels::kViews;

// The padding that a narrow convolution asks for.
bool absorb_view_padding(Node& self, Node& consumer) {
  using kernels::PadChannels;
  const Call<CountingViews> views(self);
  const auto pad = Call<PadChannels>::match(consumer);
  if (!pad || (*pad)->before != 0 || (*pad)->y_channels < views->y_channels) return false;
  views->y_channels = (*pad)->y_channels;
  views.writes(&CountingViews::y, (*pad)[&PadChannels::y]);
  return true;
}

Call<CountingLoss> emit_loss(const CountingLoss& kernel, Tensor counts) {
  const auto call = emit(counts.graph(), kernel).reads(&CountingLoss::counts, counts);
  call.updates(&CountingLoss::ticket, counts.graph().ticket());
  call.writes(&CountingLoss::sums, records<kernels::PairSums>(kernel.pairs));
  for (const auto scalar :
       {&CountingLoss::loss, &CountingLoss::matching, &CountingLoss::hinge, &CountingLoss::reduced_mean,
        &CountingLoss::tile_mean, &CountingLoss::distance_dy_tx, &CountingLoss::distance_dx_ty,
        &CountingLoss::distance_dx_dy}) {
    call.writes(scalar, {DType::fp32, {}});
  }
  return call;
}

void loss_backward(Call<CountingLoss> forward, Gradients& gradients) {
  const Tensor counts = forward[&CountingLoss::counts];
  const Tensor d_loss = gradients.of(forward[&CountingLoss::loss]);
  counts.graph().check(bool(d_loss), "of counting_loss's results, only the loss has a gradient");
  const auto call = rides_in_forward(d_loss, gradients) ? forward : emit_loss(forward.kernel(), counts);
  gradients.add(counts,
                call.reads(&CountingLoss::d_loss, d_loss).writes(&CountingLoss::d_counts, type_of(counts)));
}

}  // namespace

Tensor counting_views(Tensor images, Tensor methods) {
  check_image("counting_views", images);
  const Shape& shape = images.shape();
  images.graph().check(shape[1] % 2 == 0 && shape[2] % 2 == 0,
                       "counting_views takes images of an even height and width, not {}", to_string(shape));
  images.graph().check(methods && type_of(methods) == TensorType{DType::int32, {shape[0]}},
                       "counting_views needs an int32 method for each of {} images", shape[0]);
  const CountingViews kernel{.dtype = images.dtype(),
                             .batch = shape[0],
                             .height = static_cast<int>(shape[1] / 2),
                             .width = static_cast<int>(shape[2] / 2),
                             .channels = images.channels(),
                             .y_channels = images.channels()};
  const auto call = emit(images.graph(), kernel)
                        .reads(&CountingViews::images, images)
                        .reads(&CountingViews::methods, methods);
  call.node().absorb = absorb_view_padding;
  return call.writes(&CountingViews::y,
                     {kernel.dtype, {kViews * kernel.batch, kernel.height, kernel.width, kernel.channels}});
}

CountingTerms counting_loss(Tensor counts, float margin) {
  check_floating("counting_loss", counts);
  const Shape& shape = counts.shape();
  counts.graph().check(shape.size() == 2 && shape[0] % (2 * kViews) == 0,
                       "counting_loss takes [10 * pairs, features], not {}", to_string(shape));
  const CountingLoss kernel{.dtype = counts.dtype(),
                            .pairs = static_cast<int>(shape[0] / (2 * kViews)),
                            .features = counts.channels(),
                            .margin = margin};
  const auto call = emit_loss(kernel, counts).backward(loss_backward);
  return {call[&CountingLoss::loss],           call[&CountingLoss::matching],
          call[&CountingLoss::hinge],          call[&CountingLoss::reduced_mean],
          call[&CountingLoss::tile_mean],      call[&CountingLoss::distance_dy_tx],
          call[&CountingLoss::distance_dx_ty], call[&CountingLoss::distance_dx_dy]};
}

}  // namespace kiln
