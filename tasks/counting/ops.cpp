#include <limits>

#include "ops/loss.h"
#include "ops/pixels.h"
#include "tasks/counting/kernels.h"

namespace kiln {

using kernels::CountingLoss;
using kernels::CountingViews;
using kernels::kViews;

Tensor counting_views(Tensor images, Tensor methods) {
  check_image("counting_views", images);
  const Shape& shape = images.shape();
  images.graph().check(shape[1] % 2 == 0 && shape[2] % 2 == 0,
                       "counting_views takes images of an even height and width, not {}", to_string(shape));
  images.graph().check(methods && type_of(methods) == TensorType{DType::int32, {shape[0]}},
                       "counting_views needs an int32 method for each of {} images", shape[0]);
  const auto emit_launch = [=](Tensor y) {
    const CountingViews kernel{.dtype = images.dtype(),
                               .batch = images.shape()[0],
                               .height = static_cast<int>(y.shape()[1]),
                               .width = static_cast<int>(y.shape()[2]),
                               .channels = images.channels(),
                               .y_channels = y.channels()};
    emit(y.graph(), kernel)
        .reads(&CountingViews::images, images)
        .reads(&CountingViews::methods, methods)
        .writes(&CountingViews::y, y);
  };
  const Tensor y =
      images.graph().temporary({images.dtype(), {kViews * shape[0], shape[1] / 2, shape[2] / 2, shape[3]}});
  return record(ops::Pixels{
                    CountingViews::kName, {images, methods}, y, std::numeric_limits<int>::max(), emit_launch})
      .y;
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
  const Draft call(kernel);
  call.reads(&CountingLoss::counts, counts).updates(&CountingLoss::ticket, counts.graph().ticket());
  const Tensor loss = call.writes(&CountingLoss::loss, {DType::fp32, {}});
  Tensors parts;
  for (const auto scalar :
       {&CountingLoss::matching, &CountingLoss::hinge, &CountingLoss::reduced_mean, &CountingLoss::tile_mean,
        &CountingLoss::distance_dy_tx, &CountingLoss::distance_dx_ty, &CountingLoss::distance_dx_dy}) {
    parts.push_back(call.writes(scalar, {DType::fp32, {}}));
  }
  call.writes(&CountingLoss::sums, records<kernels::PairSums>(kernel.pairs));
  ops::Loss op = ops::Loss::of(call, counts, loss, &CountingLoss::d_loss, &CountingLoss::d_counts);
  op.reported_only = parts;
  record(op);
  return {loss, parts[0], parts[1], parts[2], parts[3], parts[4], parts[5], parts[6]};
}

}  // namespace kiln
