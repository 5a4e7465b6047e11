#include "cuda/rehearsal.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/channel_totals.h"
#include "kernels/elementwise.h"

namespace kiln::cuda {
namespace {

using kernels::ChannelAffine;
using kernels::ChannelGradientSums;
using kernels::ChannelMatrix;
using kernels::ConvPass;

int64_t count_of(const ChannelMatrix& matrix) { return matrix.rows * matrix.channels; }
size_t bytes_of(const ChannelMatrix& matrix) { return count_of(matrix) * size_of(matrix.dtype); }
ChannelMatrix floats(int64_t rows, int channels) { return {DType::fp32, rows, channels}; }

}  // namespace

template <class T>
T* Rehearsal::allocate(const Matrix& matrix) {
  return reinterpret_cast<T*>(
      buffers_.emplace_back(device_.allocate(bytes_of(matrix), Memory::device)).get());
}

// The host draws one stretch, and the device repeats it. Its length is prime, so no two rows are alike.
template <class T>
T* Rehearsal::random(const Matrix& matrix, float low, float high) {
  constexpr int64_t kStretch = 65521;
  std::vector<float> values(std::min(kStretch, count_of(matrix)));
  std::ranges::generate(values, [&] { return std::uniform_real_distribution(low, high)(generator_); });
  const auto count = static_cast<int>(values.size());
  auto* staged = allocate<float>(floats(1, count));
  auto* data = allocate<std::byte>(matrix);
  device_.copy_now(staged, values.data(), count * sizeof(float));
  device_.run_now(KernelCall(
      kernels::Convert{.from = DType::fp32, .to = matrix.dtype, .count = count, .x = staged, .y = data}));
  for (size_t filled = count * size_of(matrix.dtype); filled < bytes_of(matrix); filled *= 2)
    device_.copy(data + filled, data, std::min(filled, bytes_of(matrix) - filled), Stream::compute);
  return reinterpret_cast<T*>(data);
}

float* Rehearsal::widened(const void* vector, int channels) {
  auto* wide = allocate<float>(floats(1, channels));
  device_.run_now(KernelCall(
      kernels::Convert{.from = result_.dtype, .to = DType::fp32, .count = channels, .x = vector, .y = wide}));
  return wide;
}

template <class Kernel>
void Rehearsal::run_and_keep(const Kernel& kernel) {
  unfused_.emplace_back(device_.prepare(KernelCall(kernel), Stream::compute))();
}

Rehearsal::Rehearsal(Device& device, const kernels::ConvProblem& problem)
    : device_(device), call_{.problem = problem} {
  const kernels::ConvShape& s = problem.shape;
  const Matrix x{s.dtype, s.in_pixels(), static_cast<int>(s.in_channels)};
  const Matrix filter{s.dtype, s.out_channels * s.taps(), static_cast<int>(s.filter_channels())};
  const Matrix y{s.dtype, s.out_pixels(), static_cast<int>(s.out_channels)};
  const bool forward = problem.pass == ConvPass::forward;
  const bool data_gradient = problem.pass == ConvPass::data_gradient;
  result_ = forward ? y : data_gradient ? x : filter;

  // The ranges keep every result well inside fp16's.
  const float filter_range = 3 / std::sqrt(static_cast<float>(s.patch_size()));
  const float dy_range = data_gradient ? 1 : 1 / std::sqrt(static_cast<float>(y.rows));
  if (!data_gradient || problem.sums) call_.x = random(x);
  if (forward || data_gradient) call_.filter = random(filter, -filter_range, filter_range);
  if (!forward) call_.y = random(y, -dy_range, dy_range);
  call_.result = allocate(result_);
  if (!problem.fused()) return;

  expected_ = unfused_result_ = allocate(result_);
  partials_ = allocate<float>(floats(result_.partial_count(), 1));
  const void* input = data_gradient ? nullptr : call_.x;
  if (problem.prologue) {
    call_.scale = random({s.dtype, 1, x.channels}, -2, 2);
    call_.shift = random({s.dtype, 1, x.channels});
    const ChannelAffine affine{.matrix = x,
                               .activation = kernels::Rectifier{0},
                               .x = call_.x,
                               .scale = widened(call_.scale, x.channels),
                               .shift = widened(call_.shift, x.channels),
                               .y = allocate(x)};
    // A step runs this pass once, for forward, so the filter gradient is not charged for it.
    forward ? run_and_keep(affine) : device_.run_now(KernelCall(affine));
    input = affine.y;
  }
  run_and_keep(kernels::Convolution{.pass = problem.pass,
                                    .shape = s,
                                    .x = input,
                                    .filter = call_.filter,
                                    .y = call_.y,
                                    .result = expected_});
  if (problem.epilogue) {
    call_.shift = random({s.dtype, 1, y.channels});
    if (problem.residual) call_.residual = random(y);
    run_and_keep(ChannelAffine{.matrix = y,
                               .activation = problem.relu ? kernels::Rectifier{0} : Activation(),
                               .x = expected_,
                               .shift = widened(call_.shift, y.channels),
                               .residual = call_.residual,
                               .y = expected_});
  }
  if (problem.sums) forward ? expect_forward_sums() : expect_gradient_sums();
}

void Rehearsal::expect_forward_sums() {
  const Matrix vector = floats(1, result_.channels);
  run_and_keep(kernels::ChannelMoments{
      .matrix = result_, .x = expected_, .pivot = allocate<float>(vector), .partials = partials_});
  // That pass measures from a pivot, and the engine from zero.
  device_.run_now(KernelCall(
      ChannelGradientSums{.matrix = result_, .dy = expected_, .x = expected_, .partials = partials_}));
  expect_totals(random<float>(vector, 1, 1));
}

void Rehearsal::expect_gradient_sums() {
  const Matrix vector = floats(1, result_.channels);
  const kernels::BatchNormCoefficients norm{.matrix = result_,
                                            .running_mean = random<float>(vector, -0.5F, 0.5F),
                                            .running_var = random<float>(vector, 0.2F, 2),
                                            .gamma = random<float>(vector, -2, 2),
                                            .beta = random<float>(vector),
                                            .mean = allocate<float>(vector),
                                            .inverse_deviation = allocate<float>(vector),
                                            .scale = allocate<float>(vector),
                                            .shift = allocate<float>(vector)};
  device_.run_now(KernelCall(norm));
  call_.mean = norm.mean;
  call_.inverse_deviation = norm.inverse_deviation;
  call_.gamma = norm.gamma;
  call_.beta = norm.beta;
  call_.spare = allocate<float>(floats(3, result_.channels));
  ChannelGradientSums sums{.matrix = result_,
                           .activation = kernels::Rectifier{0},
                           .dy = unfused_result_,
                           .x = call_.x,
                           .mean = norm.mean,
                           .scale = norm.scale,
                           .shift = norm.shift,
                           .partials = partials_};
  run_and_keep(sums);
  // A step does not store g, so only the comparison does.
  sums.g = expected_ = allocate(result_);
  device_.run_now(KernelCall(sums));
  expect_totals(norm.inverse_deviation);
}

void Rehearsal::expect_totals(const float* inverse_deviation) {
  const Matrix two_rows = floats(2, result_.channels);
  call_.sums = allocate<float>(two_rows);
  expected_sums_ = allocate<float>(two_rows);
  device_.run_now(KernelCall(kernels::AffineGradients{.matrix = result_,
                                                      .partials = partials_,
                                                      .inverse_deviation = inverse_deviation,
                                                      .d_gamma = expected_sums_ + result_.channels,
                                                      .d_beta = expected_sums_,
                                                      .corrections = allocate<float>(two_rows)}));
}

void Rehearsal::run_unfused() const {
  for (const Launch& launch : unfused_) launch();
}

// The sum of squares over each group of rows, in each channel.
std::vector<float> Rehearsal::partial_squares(const Matrix& matrix, const void* values) {
  device_.run_now(
      KernelCall(ChannelGradientSums{.matrix = matrix, .dy = values, .x = values, .partials = partials_}));
  std::vector<float> both(matrix.partial_count());
  device_.copy_now(both.data(), partials_, both.size() * sizeof(float));
  std::vector<float> squares;
  for (auto group = both.begin(); group != both.end(); group += 2 * matrix.channels)
    squares.insert(squares.end(), group + matrix.channels, group + 2 * matrix.channels);
  return squares;
}

// Every part is judged by itself, or one wrong tile would be lost among the right ones. Destroys `actual`.
bool Rehearsal::matches(const Matrix& matrix, void* actual, const void* expected) {
  const DType dtype = matrix.dtype;
  const int64_t count = count_of(matrix);
  device_.run_now(KernelCall(
      kernels::Convert{.from = dtype, .to = dtype, .count = count, .factor = -1, .x = actual, .y = actual}));
  device_.run_now(
      KernelCall(kernels::ChannelAffine{.matrix = matrix, .x = actual, .residual = expected, .y = actual}));
  const std::vector<float> sizes = partial_squares(matrix, expected);
  const double usual = std::accumulate(sizes.begin(), sizes.end(), 0.0) / static_cast<double>(sizes.size());
  const double tolerance = result_.dtype == DType::bf16 ? 3e-2 : 5e-3;  // TF32 rounds as fp16 does.
  return std::isfinite(usual) && std::ranges::all_of(partial_squares(matrix, actual), [&](float error) {
           return error <= tolerance * tolerance * usual;  // False for a NaN.
         });
}

bool Rehearsal::is_reproduced_by(const Launch& launch) {
  // An engine that leaves an output unwritten, or adds to it, ends up with NaNs.
  constexpr uint8_t kNan = 0xFF;
  const Matrix row = floats(1, result_.channels);
  device_.run_now(KernelCall(kernels::Fill{bytes_of(result_), kNan, call_.result}));
  if (call_.sums != nullptr) device_.run_now(KernelCall(kernels::Fill{2 * bytes_of(row), kNan, call_.sums}));
  launch();
  if (!matches(result_, call_.result, expected_)) return false;
  return call_.sums == nullptr || (matches(row, call_.sums, expected_sums_) &&
                                   matches(row, call_.sums + row.channels, expected_sums_ + row.channels));
}

}  // namespace kiln::cuda
