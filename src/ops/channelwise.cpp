// Batch norm and biases. Both end in a ChannelAffine, which absorbs the residual add and the activation
// that follow it; their gradient rules then work from whatever it has become.
#include "kernels/channel_totals.h"
#include "ops/tail.h"

namespace kiln {
namespace {

using kernels::AffineGradients;
using kernels::BatchNormCoefficients;
using kernels::BatchNormGradient;
using kernels::ChannelAffine;
using kernels::ChannelGradientSums;
using kernels::ChannelMatrix;
using kernels::ChannelMoments;
using kernels::kNoActivation;
using kernels::RawMoments;

ChannelMatrix matrix_of(Tensor x) { return {x.dtype(), elements(x.shape()) / x.channels(), x.channels()}; }
TensorType per_channel(const ChannelMatrix& matrix) { return {DType::fp32, {matrix.channels}}; }
TensorType partials_of(const ChannelMatrix& matrix) { return {DType::fp32, {matrix.partial_count()}}; }

void check_vectors(const char* op, Tensor x, std::initializer_list<Tensor> vectors) {
  check_floating(op, x);
  x.graph().check(x.shape().size() >= 2, "{} takes [batch, ..., channels], not {}", op, to_string(x.shape()));
  for (const Tensor vector : vectors) {
    x.graph().check(vector && type_of(vector) == per_channel(matrix_of(x)),
                    "{} of {} needs fp32 vectors of {} values", op, to_string(x.shape()), x.channels());
  }
}

Call<ChannelAffine> channel_affine(Tensor x, Tensor scale, Tensor shift) {
  const auto call = emit(x.graph(), ChannelAffine{.matrix = matrix_of(x)});
  call.reads(&ChannelAffine::x, x).reads(&ChannelAffine::scale, scale).reads(&ChannelAffine::shift, shift);
  call.writes_over(&ChannelAffine::y, &ChannelAffine::x);
  call.node().absorb = absorb_tail<ChannelAffine>;
  return call;
}

struct AffineBackward {
  Tensor partials;
  Tensor g;     ///< The gradient of x * scale + shift,
  float slope;  ///< once this activation's gradient has been applied to it.
};

// Takes the gradient back through the activation and the residual add, and sums it by channel.
// Batch norm passes its `mean`. It keeps x for backward anyway, so it needs a mask only behind a residual.
AffineBackward affine_backward(Call<ChannelAffine> forward, Gradients& gradients, Tensor mean) {
  using Sums = ChannelGradientSums;
  const ChannelMatrix matrix = forward->matrix;
  const Tensor residual = forward[&ChannelAffine::residual];
  const auto [dy, dy2] = gradients.terms_of(forward[&ChannelAffine::y]);
  const bool masked = forward->slope != kNoActivation && (residual || !mean);

  const auto sums = emit(dy.graph(), Sums{.matrix = matrix, .slope = forward->slope});
  sums.reads(&Sums::dy, dy).reads(&Sums::dy2, dy2);
  if (masked)
    sums.reads(&Sums::mask, forward.writes(&ChannelAffine::mask, {DType::uint8, {matrix.mask_bytes()}}));
  if (mean) {
    sums.reads(&Sums::x, forward[&ChannelAffine::x]).reads(&Sums::mean, mean);
    sums.reads(&Sums::scale, forward[&ChannelAffine::scale])
        .reads(&Sums::shift, forward[&ChannelAffine::shift]);
  }
  AffineBackward result{sums.writes(&Sums::partials, partials_of(matrix)), dy, forward->slope};
  if (masked || dy2) result = {result.partials, sums.writes_over(&Sums::g, &Sums::dy), kNoActivation};
  gradients.add(residual, result.g);
  return result;
}

// Records the batch statistics, for the update to move the running ones toward.
void observe_statistics(Call<BatchNormCoefficients> coefficients, const BatchNormParameters& parameters) {
  Graph& graph = parameters.gamma.graph();
  const Tensor variance =
      coefficients.writes(&BatchNormCoefficients::unbiased_var, per_channel(coefficients->matrix));
  for (const auto& [running, observed] :
       {std::pair(parameters.running_mean, coefficients[&BatchNormCoefficients::mean]),
        std::pair(parameters.running_var, variance)}) {
    if (TracedParameter* statistic = graph.find_parameter(running))
      statistic->observations.push_back(observed);
  }
}

// Emits the coefficients' node, after those that measure the batch.
Call<BatchNormCoefficients> measure_batch(Tensor x, const BatchNormCoefficients& kernel) {
  Graph& graph = x.graph();
  const ChannelMatrix matrix = kernel.matrix;
  graph.check(kernel.count > 1, "batch norm sees one value a channel in {}; use a larger batch or image",
              to_string(x.shape()));
  const auto local = emit(graph, ChannelMoments{.matrix = matrix}).reads(&ChannelMoments::x, x);
  const Tensor pivot = local.writes(&ChannelMoments::pivot, per_channel(matrix));
  const Tensor partials = local.writes(&ChannelMoments::partials, partials_of(matrix));
  if (graph.options().sync_bn_ranks == 0) {
    return emit(graph, kernel)
        .reads(&BatchNormCoefficients::partials, partials)
        .reads(&BatchNormCoefficients::pivot, pivot);
  }
  const Tensor moments = emit(graph, RawMoments{.matrix = matrix})
                             .reads(&RawMoments::partials, partials)
                             .reads(&RawMoments::pivot, pivot)
                             .writes(&RawMoments::moments, {DType::fp64, {2, matrix.channels}});
  all_reduce(moments);
  return emit(graph, kernel).reads(&BatchNormCoefficients::moments, moments);
}

struct BatchNormBackward {
  Tensor gamma, beta, mean, inverse_deviation;
  double inverse_count;

  void operator()(Call<ChannelAffine> forward, Gradients& gradients) const {
    Graph& graph = gamma.graph();
    const ChannelMatrix matrix = forward->matrix;
    const AffineBackward first = affine_backward(forward, gradients, mean);

    const auto totals = emit(graph, AffineGradients{.matrix = matrix, .inverse_count = inverse_count});
    totals.reads(&AffineGradients::partials, first.partials)
        .reads(&AffineGradients::inverse_deviation, inverse_deviation);
    const Tensor corrections =
        totals.writes(&AffineGradients::corrections, {DType::fp32, {2, matrix.channels}});
    gradients.add(gamma, totals.writes(&AffineGradients::d_gamma, per_channel(matrix)));
    gradients.add(beta, totals.writes(&AffineGradients::d_beta, per_channel(matrix)));

    const Tensor x = forward[&ChannelAffine::x];
    if (!gradients.wanted(x)) return;
    if (graph.options().sync_bn_ranks > 0 && inverse_count > 0) all_reduce(corrections);
    gradients.add(x, emit(graph, BatchNormGradient{.matrix = matrix, .slope = first.slope})
                         .reads(&BatchNormGradient::dy, first.g)
                         .reads(&BatchNormGradient::x, x)
                         .reads(&BatchNormGradient::mean, mean)
                         .reads(&BatchNormGradient::scale, forward[&ChannelAffine::scale])
                         .reads(&BatchNormGradient::shift, forward[&ChannelAffine::shift])
                         .reads(&BatchNormGradient::corrections, corrections)
                         .writes_over(&BatchNormGradient::dx, &BatchNormGradient::x));
  }
};

void add_bias_backward(Call<ChannelAffine> forward, Gradients& gradients) {
  const AffineBackward first = affine_backward(forward, gradients, {});
  gradients.add(forward[&ChannelAffine::shift],
                emit(first.g.graph(), AffineGradients{.matrix = forward->matrix})
                    .reads(&AffineGradients::partials, first.partials)
                    .writes(&AffineGradients::d_beta, per_channel(forward->matrix)));
  gradients.add(forward[&ChannelAffine::x], first.g);
}

}  // namespace

Tensor add_bias(Tensor x, Tensor bias) {
  check_vectors("add_bias", x, {bias});
  return channel_affine(x, {}, bias).backward(add_bias_backward)[&ChannelAffine::y];
}

Tensor batch_norm(Tensor x, const BatchNormParameters& parameters) {
  using Coefficients = BatchNormCoefficients;
  check_vectors("batch_norm", x,
                {parameters.gamma, parameters.beta, parameters.running_mean, parameters.running_var});
  Graph& graph = x.graph();
  const TraceOptions& options = graph.options();
  const TracedParameter* running = graph.find_parameter(parameters.running_mean);
  const bool from_batch = options.training && (running == nullptr || !running->frozen);

  const ChannelMatrix matrix = matrix_of(x);
  const auto count = static_cast<double>(matrix.rows * std::max(1, options.sync_bn_ranks));
  const Coefficients kernel{.matrix = matrix, .count = count, .epsilon = options.bn_epsilon};
  const auto coefficients = from_batch ? measure_batch(x, kernel)
                                       : emit(graph, kernel)
                                             .reads(&Coefficients::running_mean, parameters.running_mean)
                                             .reads(&Coefficients::running_var, parameters.running_var);
  coefficients.reads(&Coefficients::gamma, parameters.gamma).reads(&Coefficients::beta, parameters.beta);
  const Tensor mean = coefficients.writes(&Coefficients::mean, per_channel(matrix));
  const Tensor inverse_deviation = coefficients.writes(&Coefficients::inverse_deviation, per_channel(matrix));
  const Tensor scale = coefficients.writes(&Coefficients::scale, per_channel(matrix));
  const Tensor shift = coefficients.writes(&Coefficients::shift, per_channel(matrix));
  if (from_batch) observe_statistics(coefficients, parameters);

  const BatchNormBackward rule{parameters.gamma, parameters.beta, mean, inverse_deviation,
                               from_batch ? 1 / count : 0};
  return channel_affine(x, scale, shift).backward(rule)[&ChannelAffine::y];
}

}  // namespace kiln
