#include "cpu/convolution.h"

#include <optional>

#include "cpu/activation.h"
#include "cpu/method.h"
#include "cpu/onednn.h"
#include "cpu/simd.h"
#include "cpu/stages.h"
#include "cpu/tile.h"

namespace kiln::cpu {
namespace {

using kernels::Convolution;
using kernels::ConvPass;

std::optional<Method> own_method(const Convolution& call) {
  const DType dtype = compute_type(call.shape.dtype);
  if (vector_lanes() == 0 || (dtype == DType::bf16 && has_matrix_units())) return std::nullopt;
  const bool for_filter = call.pass == ConvPass::filter_gradient;
  if (suits_winograd(call.shape))
    return for_filter ? winograd_filter_gradient(call.shape) : winograd(call.pass, call.shape);
  if (for_filter && suits_patches(call.shape)) return patch_filter_gradient(call.shape, dtype);
  return std::nullopt;
}

Launch prepare_with_rectifier(const Convolution& call, Workspace& workspace) {
  const std::optional<Method> method = own_method(call);
  if (!method) return prepare_library_convolution(call, workspace);

  const kernels::ConvShape& s = call.shape;
  Stages stages(workspace);
  const auto place = [&](const void* operand, int64_t count, DType wanted) {
    return stages.as_type(call.address(operand), count, s.dtype, wanted, operand == nullptr);
  };
  const int64_t y_count = s.out_pixels() * s.out_channels;
  const Place x = place(call.x, s.in_pixels() * s.in_channels, method->activations);
  const Place filter = place(call.filter, s.out_channels * s.patch_size(), DType::fp32);
  const Place y = place(call.y, y_count, method->activations);
  const auto residual = call.residual != nullptr
                            ? std::optional(place(call.residual, y_count, method->activations))
                            : std::nullopt;
  const Place scratch = stages.scratch(method->scratch_floats * sizeof(float));
  stages.then([=, at = stages.resolver()] {
    const auto floats = [&](Place where) { return static_cast<float*>(at(where)); };
    method->run({.x = at(x),
                 .filter = floats(filter),
                 .y = at(y),
                 .shift = call.shift,
                 .residual = residual ? at(*residual) : nullptr,
                 .slope = built_in_slope(call.activation),
                 .scratch = floats(scratch)});
  });
  return stages.build();
}

}  // namespace

double flops_done(const Convolution& call) {
  return own_method(call) && suits_winograd(call.shape) ? winograd_flops(call.shape) : call.flops();
}

// A method applies a rectifier as it writes. Any other activation follows in place.
Launch prepare_convolution(const Convolution& call, Workspace& workspace) {
  Launch convolve = prepare_with_rectifier(call, workspace);
  if (call.activation.is<activations::Rectifier>()) return convolve;
  return [call, convolve = std::move(convolve)] {
    convolve();
    for_tiles(call.shape.out_pixels() * call.shape.out_channels, [&](int64_t offset, int length) {
      TileReader read(call.shape.dtype, call.result);
      TileWriter(call.shape.dtype, call.result)(
          offset, length, [&](float* y) { activate(call.activation, read(offset, length), y, length); });
    });
  };
}

}  // namespace kiln::cpu
