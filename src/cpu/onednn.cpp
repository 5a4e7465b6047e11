#include "cpu/onednn.h"

#include <omp.h>

#include <atomic>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>
#include <utility>

#include "base/check.h"
#include "cpu/activation.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "cpu/stages.h"

namespace kiln::cpu {
namespace {

using Desc = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using kernels::ConvPass;
using kernels::ConvShape;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

bool has(dnnl::cpu_isa isa) {
  const auto bits = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}

dnnl::memory::data_type library_type(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

struct Argument {
  int role;
  Desc desc;
  Place place;
};

Launch execution(const Stages& stages, const dnnl::primitive& primitive,
                 const std::vector<Argument>& arguments) {
  std::unordered_map<int, dnnl::memory> memories;
  std::vector<dnnl_exec_arg_t> bound;
  for (const Argument& argument : arguments) {
    const dnnl::memory& memory = memories[argument.role] =
        dnnl::memory(argument.desc, engine(), DNNL_MEMORY_NONE);
    bound.push_back({argument.role, memory.get()});
  }
  return [=, at = stages.resolver(), stream = dnnl::stream(engine())] {
    for (const Argument& argument : arguments) memories.at(argument.role).set_data_handle(at(argument.place));
    // The C call, because the C++ one builds this list on the heap every time.
    const auto status =
        dnnl_primitive_execute(primitive.get(), stream.get(), static_cast<int>(bound.size()), bound.data());
    require(status == dnnl_success, "oneDNN failed with status {}", static_cast<int>(status));
  };
}

Launch reorder(const Stages& stages, const Desc& from_desc, Place from, const Desc& to_desc, Place to) {
  const dnnl::reorder primitive(dnnl::reorder::primitive_desc(engine(), from_desc, engine(), to_desc));
  return execution(stages, primitive, {{DNNL_ARG_FROM, from_desc, from}, {DNNL_ARG_TO, to_desc, to}});
}

// oneDNN 3 takes the arguments of version 2's operation descriptor directly.
template <class Primitive, class... Args>
typename Primitive::primitive_desc describe(const dnnl::convolution_forward::primitive_desc* forward,
                                            const dnnl::post_ops& epilogue, const Args&... args) {
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(epilogue);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  constexpr bool kForward = std::is_same_v<Primitive, dnnl::convolution_forward>;
#if DNNL_VERSION_MAJOR >= 3
  if constexpr (kForward) {
    return {engine(), args..., attributes};
  } else {
    return {engine(), args..., *forward, attributes};
  }
#else
  if constexpr (kForward) {
    return {typename Primitive::desc(args...), attributes, engine()};
  } else {
    return {typename Primitive::desc(args...), attributes, engine(), *forward};
  }
#endif
}

// The residual is what the result holds beforehand.
dnnl::post_ops epilogue_of(const kernels::Convolution& call) {
  dnnl::post_ops epilogue;
  if (call.residual != nullptr) epilogue.append_sum();
  const float slope = built_in_slope(call.activation);
  if (slope == 1) return epilogue;
#if DNNL_VERSION_MAJOR >= 3
  epilogue.append_eltwise(dnnl::algorithm::eltwise_relu, slope, 0);
#else
  epilogue.append_eltwise(1, dnnl::algorithm::eltwise_relu, slope, 0);
#endif
  return epilogue;
}

// A pass as oneDNN sees it. Activations stay NHWC; only the filter is laid out as oneDNN likes.
struct ConvPrimitive {
  dnnl::primitive primitive;
  Desc x, y, filter, blocked_filter, shift, scratchpad;
  int x_role = DNNL_ARG_SRC, y_role = DNNL_ARG_DIFF_DST, filter_role = DNNL_ARG_WEIGHTS;
};

// oneDNN takes groups as one more axis of the filter, which leaves the order in memory as it is.
Desc filter_desc(const ConvShape& s, dnnl::memory::data_type type, Tag plain, Tag grouped) {
  if (s.groups == 1) return {{s.out_channels, s.in_channels, s.filter_height, s.filter_width}, type, plain};
  return {{s.groups, s.out_channels / s.groups, s.filter_channels(), s.filter_height, s.filter_width},
          type,
          grouped};
}

ConvPrimitive make_primitive(const kernels::Convolution& call, DType dtype) {
  const ConvShape& s = call.shape;
  const auto type = library_type(dtype);
  const dnnl::memory::dims strides{s.stride.height, s.stride.width};
  const dnnl::memory::dims gaps{s.dilation.height - 1, s.dilation.width - 1};
  const dnnl::memory::dims before{s.padding.top, s.padding.left};
  const dnnl::memory::dims after{s.padding.bottom, s.padding.right};
  const Desc any_filter = filter_desc(s, type, Tag::any, Tag::any);
  const auto direct = dnnl::algorithm::convolution_direct;
  ConvPrimitive conv{.x = Desc({s.batch, s.in_channels, s.height, s.width}, type, Tag::nhwc),
                     .y = Desc({s.batch, s.out_channels, s.out_height(), s.out_width()}, type, Tag::nhwc),
                     .filter = filter_desc(s, type, Tag::ohwi, Tag::gohwi)};
  if (call.shift != nullptr) conv.shift = Desc({s.out_channels}, dnnl::memory::data_type::f32, Tag::x);

  const auto forward = describe<dnnl::convolution_forward>(
      nullptr, epilogue_of(call), dnnl::prop_kind::forward_training, direct, conv.x, any_filter, conv.shift,
      conv.y, strides, gaps, before, after);
  const auto adopt = [&](const auto& desc, const Desc& blocked_filter) {
    conv.primitive = dnnl::primitive(desc);
    conv.blocked_filter = blocked_filter;
    conv.scratchpad = desc.scratchpad_desc();
  };
  if (call.pass == ConvPass::forward) {
    adopt(forward, forward.weights_desc());
    conv.y_role = DNNL_ARG_DST;
  } else if (call.pass == ConvPass::data_gradient) {
    const auto desc = describe<dnnl::convolution_backward_data>(&forward, {}, direct, conv.x, any_filter,
                                                                conv.y, strides, gaps, before, after);
    adopt(desc, desc.weights_desc());
    conv.x_role = DNNL_ARG_DIFF_SRC;
  } else {
    const auto desc = describe<dnnl::convolution_backward_weights>(&forward, {}, direct, conv.x, any_filter,
                                                                   conv.y, strides, gaps, before, after);
    adopt(desc, desc.diff_weights_desc());
    conv.filter_role = DNNL_ARG_DIFF_WEIGHTS;
  }
  return conv;
}

// A 1 x 1 convolution's data gradient is the forward pass of its transpose, which oneDNN runs faster.
ConvPrimitive make_transposed_primitive(kernels::Convolution call, DType dtype) {
  std::swap(call.shape.in_channels, call.shape.out_channels);
  call.pass = ConvPass::forward;
  ConvPrimitive conv = make_primitive(call, dtype);
  conv.filter = Desc({call.shape.out_channels, call.shape.in_channels, 1, 1}, library_type(dtype), Tag::ihwo);
  std::swap(conv.x, conv.y);
  std::swap(conv.x_role, conv.y_role);
  return conv;
}

constexpr int64_t kSymmetricBand = 64;

// With too few bands to share, the threads do better on the whole product.
bool is_symmetric(const kernels::MatMul& call) {
  return call.b == nullptr && call.transpose_a != call.transpose_b && call.m >= 2 * kSymmetricBand &&
         call.batch * call.m / kSymmetricBand >= omp_get_max_threads();
}

void require_success(dnnl::status status) {
  require(status == dnnl::status::success, "oneDNN's sgemm failed with status {}", static_cast<int>(status));
}

// A matrix times its own transpose, in little over half the work: each band of rows is computed up to the
// diagonal, and mirrored.
void multiply_symmetric(const kernels::MatMul& call, const float* a, float* c) {
  const int64_t bands = kernels::ceil_div(call.m, kSymmetricBand);
  const int64_t stride = call.transpose_a ? call.m : call.k;
  std::atomic failure = dnnl::status::success;
#pragma omp parallel for schedule(dynamic)
  for (int64_t item = 0; item < call.batch * bands; ++item) {
    const int64_t top = (bands - 1 - item / call.batch) * kSymmetricBand;  // The longest first.
    const int64_t end = std::min(top + kSymmetricBand, call.m);
    const float* own = a + item % call.batch * call.a_stride();
    float* result = c + item % call.batch * call.c_stride();
    const auto status = dnnl::sgemm(call.transpose_a ? 'T' : 'N', call.transpose_b ? 'T' : 'N', end - top,
                                    end, call.k, 1, own + top * (call.transpose_a ? 1 : call.k), stride, own,
                                    stride, 0, result + top * call.m, call.m);
    if (status != dnnl::status::success) failure = status;
    for (int64_t first = 0; first < top; first += kLineFloats) {
      for (int64_t row = top; row < end; ++row) {
        for (int64_t column = first; column < first + kLineFloats; ++column)
          result[column * call.m + row] = result[row * call.m + column];
      }
    }
  }
  require_success(failure);
}

void multiply(const kernels::MatMul& call, const float* a, const float* b, float* c) {
  if (is_symmetric(call)) return multiply_symmetric(call, a, c);
  std::atomic failure = dnnl::status::success;  // An exception cannot leave a thread.
  const auto product = [&](int64_t i) {
    const auto status =
        dnnl::sgemm(call.transpose_a ? 'T' : 'N', call.transpose_b ? 'T' : 'N', call.m, call.n, call.k, 1,
                    a + i * call.a_stride(), call.transpose_a ? call.m : call.k, b + i * call.b_stride(),
                    call.transpose_b ? call.k : call.n, 0, c + i * call.c_stride(), call.n);
    if (status != dnnl::status::success) failure = status;
  };
  // Called from one of several threads, oneDNN stays on it. Otherwise it shares each product among them all.
  const int threads = omp_get_max_threads();
  const bool is_large = call.m * call.n * call.k >= (1 << 24);
  if (call.batch >= threads && (call.batch % threads == 0 || !is_large)) {
    parallel_for(call.batch, product);
  } else {
    for (int64_t i = 0; i < call.batch; ++i) product(i);
  }
  require_success(failure);
}

}  // namespace

int vector_lanes() {
  static const int lanes =
      has(dnnl::cpu_isa::avx512_core) ? kLanes<Avx512> : (has(dnnl::cpu_isa::avx2) ? kLanes<Avx2> : 0);
  return lanes;
}

bool has_matrix_units() { return has(dnnl::cpu_isa::avx512_core_amx); }

// Without bf16 instructions, oneDNN's emulation is slower than computing in fp32.
DType compute_type(DType storage) {
  return storage == DType::bf16 && has(dnnl::cpu_isa::avx512_core_bf16) ? DType::bf16 : DType::fp32;
}

Launch prepare_library_convolution(const kernels::Convolution& call, Workspace& workspace) {
  const DType dtype = compute_type(call.shape.dtype);
  const bool transposed = call.pass == ConvPass::data_gradient && call.shape.is_matrix_product();
  const ConvPrimitive conv =
      transposed ? make_transposed_primitive(call, dtype) : make_primitive(call, dtype);
  Stages stages(workspace);
  const auto place = [&](const void* operand, const Desc& desc) {
    const auto count = static_cast<int64_t>(desc.get_size() / size_of(dtype));
    return stages.as_type(call.address(operand), count, call.shape.dtype, dtype, operand == nullptr);
  };
  const Place x = place(call.x, conv.x);
  const Place y = place(call.y, conv.y);
  const Place filter = place(call.filter, conv.filter);
  const Place blocked = stages.scratch(conv.blocked_filter.get_size());
  if (call.pass == ConvPass::filter_gradient) {
    stages.finally(reorder(stages, conv.blocked_filter, blocked, conv.filter, filter));
  } else {
    stages.then(reorder(stages, conv.filter, filter, conv.blocked_filter, blocked));
  }
  if (call.residual != nullptr && call.residual != y.own) {
    const auto count = static_cast<int64_t>(conv.y.get_size() / size_of(dtype));
    stages.then(
        [=, at = stages.resolver()] { convert(call.shape.dtype, call.residual, dtype, at(y), count); });
  }
  std::vector<Argument> arguments{
      {conv.x_role, conv.x, x},
      {conv.y_role, conv.y, y},
      {conv.filter_role, conv.blocked_filter, blocked},
      {DNNL_ARG_SCRATCHPAD, conv.scratchpad, stages.scratch(conv.scratchpad.get_size())}};
  if (call.shift != nullptr)
    arguments.push_back({DNNL_ARG_BIAS, conv.shift, {const_cast<float*>(call.shift)}});
  stages.then(execution(stages, conv.primitive, arguments));
  return stages.build();
}

Launch prepare_matmul(const kernels::MatMul& call, Workspace& workspace) {
  Stages stages(workspace);
  const auto place = [&](const void* data, int64_t size, bool shared) {
    return stages.as_type(data, (shared ? 1 : call.batch) * size, call.dtype, DType::fp32, false);
  };
  const Place a = place(call.a, call.m * call.k, call.shared_a);
  const Place b = call.b != nullptr ? place(call.b, call.k * call.n, false) : a;
  const Place c = stages.as_type(call.c, call.batch * call.c_stride(), call.result_type(), DType::fp32, true);
  stages.then([=, at = stages.resolver()] {
    multiply(call, static_cast<float*>(at(a)), static_cast<float*>(at(b)), static_cast<float*>(at(c)));
  });
  return stages.build();
}

double flops_done(const kernels::MatMul& call) {
  return call.flops() * (is_symmetric(call) ? (1 + kSymmetricBand / static_cast<double>(call.m)) / 2 : 1);
}

std::string onednn_version() { return fmt::format("{}.{}", dnnl::version()->major, dnnl::version()->minor); }

}  // namespace kiln::cpu
