#include "cpu/convolution.h"

#include <optional>

#include "cpu/method.h"
#include "cpu/onednn.h"
#include "cpu/simd.h"
#include "cpu/stages.h"

namespace kiln::cpu {
namespace {

using kernels::Convolution;
using kernels::ConvPass;

std::optional<Method> own_method(const Convolution& call) {
  if (vector_lanes() == 0 || compute_type(call.shape.dtype) != DType::fp32) return std::nullopt;
  if (suits_winograd(call.shape)) return winograd(call.pass, call.shape);
  if (call.pass == ConvPass::filter_gradient && suits_patches(call.shape))
    return patch_filter_gradient(call.shape);
  return std::nullopt;
}

}  // namespace

Launch prepare_convolution(const Convolution& call, Workspace& workspace) {
  const std::optional<Method> method = own_method(call);
  if (!method) return prepare_library_convolution(call, workspace);

  const kernels::ConvShape& s = call.shape;
  Stages stages(workspace);
  const auto in_fp32 = [&](const void* operand, int64_t count) {
    return stages.as_type(call.address(operand), count, s.dtype, DType::fp32, operand == nullptr);
  };
  const int64_t y_count = s.batch * s.out_height() * s.out_width() * s.out_channels;
  const Place x = in_fp32(call.x, s.batch * s.height * s.width * s.in_channels);
  const Place filter =
      in_fp32(call.filter, s.out_channels * s.filter_height * s.filter_width * s.in_channels);
  const Place y = in_fp32(call.y, y_count);
  const auto residual =
      call.residual != nullptr ? std::optional(in_fp32(call.residual, y_count)) : std::nullopt;
  const Place scratch = stages.scratch(method->scratch_floats * sizeof(float));
  stages.then([=, at = stages.resolver()] {
    const auto floats = [&](Place place) { return static_cast<float*>(at(place)); };
    method->run({.x = floats(x),
                 .filter = floats(filter),
                 .y = floats(y),
                 .shift = call.shift,
                 .residual = residual ? floats(*residual) : nullptr,
                 .slope = call.slope,
                 .scratch = floats(scratch)});
  });
  return stages.build();
}

}  // namespace kiln::cpu
