#include "ops/batch_norm.h"

namespace kiln {
namespace {

using ops::check_vectors;
using ops::per_channel;

// For the update to move the running statistic toward.
void observe(Tensor running, Tensor of_batch) {
  if (TracedParameter* statistic = running.graph().find_parameter(running))
    statistic->observations.push_back(of_batch);
}

// Emits the launches that measure the batch, unless its `moments` are known, and then `kernel` on the result.
Call<kernels::BatchNormCoefficients> measure_batch(const ops::NormStatistics& op,
                                                   kernels::BatchNormCoefficients kernel) {
  using kernels::ChannelMoments;
  using kernels::RawMoments;
  using K = kernels::BatchNormCoefficients;
  const Tensor x = op.norm.x;
  Graph& graph = x.graph();
  const bool pools = graph.options().sync_bn_ranks > 0;
  Tensor moments = op.moments;
  if (!moments) {
    const Tensor pivot = op.partials ? op.pivot : graph.temporary(per_channel(x));
    const Tensor partials = op.partials ? op.partials : ops::partials_for(x);
    if (op.partials) {
      kernel.matrix.groups = static_cast<int>(elements(partials.shape()) / 2 / x.channels());
    } else {
      emit(graph, ChannelMoments{.matrix = kernel.matrix})
          .reads(&ChannelMoments::x, x)
          .writes(&ChannelMoments::pivot, pivot)
          .writes(&ChannelMoments::partials, partials);
    }
    if (!pools) return emit(graph, kernel).reads(&K::partials, partials).reads(&K::pivot, pivot);
    moments =
        emit(graph, RawMoments{.matrix = kernel.matrix, .count = static_cast<double>(kernel.matrix.rows)})
            .reads(&RawMoments::partials, partials)
            .reads(&RawMoments::pivot, pivot)
            .writes(&RawMoments::moments, {DType::fp64, {2, x.channels()}});
  }
  if (pools) all_reduce(moments, kernels::Traffic::statistics);
  return emit(graph, kernel).reads(&K::moments, moments);
}

// Finishes the sums of the gradient's first pass, over all ranks if they share statistics.
struct ChannelTotals {
  static constexpr const char* kName = "channel_totals";
  kernels::ChannelMatrix matrix;
  double count;
  Tensor partials, inverse_deviation;
  Tensor d_gamma, d_beta, corrections;

  Tensors inputs() const { return {partials, inverse_deviation}; }
  Tensors outputs() const { return {d_gamma, d_beta, corrections}; }

  void lower() const {
    using K = kernels::AffineGradients;
    Graph& graph = partials.graph();
    emit(graph, K{.matrix = matrix, .inverse_count = count > 0 ? 1 / count : 0})
        .reads(&K::partials, partials)
        .reads(&K::inverse_deviation, inverse_deviation)
        .writes(&K::corrections, corrections)
        .writes(&K::d_gamma, d_gamma)
        .writes(&K::d_beta, d_beta);
    if (count > 0 && graph.options().sync_bn_ranks > 0) all_reduce(corrections, kernels::Traffic::statistics);
  }
};

}  // namespace

void ops::check_vectors(const char* op, Tensor x, std::initializer_list<Tensor> vectors) {
  check_floating(op, x);
  x.graph().check(x.shape().size() >= 2, "{} takes [batch, ..., channels], not {}", op, to_string(x.shape()));
  for (const Tensor vector : vectors) {
    x.graph().check(vector && type_of(vector) == per_channel(x), "{} of {} needs fp32 vectors of {} values",
                    op, to_string(x.shape()), x.channels());
  }
}

Tensor add_bias(Tensor x, Tensor bias) {
  check_vectors("add_bias", x, {bias});
  return record(ops::ChannelAffine{{.x = x, .shift = bias}, like(x)}).y;
}

Tensor batch_norm(Tensor x, const BatchNormParameters& parameters) {
  const auto& [gamma, beta, running_mean, running_var] = parameters;
  check_vectors("batch_norm", x, {gamma, beta, running_mean, running_var});
  Graph& graph = x.graph();
  const TracedParameter* running = graph.find_parameter(running_mean);
  ops::Affine norm{x, like(gamma), like(gamma), gamma, beta, like(gamma), like(gamma)};
  if (graph.options().training && (running == nullptr || !running->frozen)) {
    norm.count = static_cast<double>(ops::matrix_of(x).rows * std::max(1, graph.options().sync_bn_ranks));
    graph.check(norm.count > 1, "batch norm sees one value a channel in {}; use a larger batch or image",
                to_string(x.shape()));
    observe(running_mean, norm.mean);
    observe(running_var, record(ops::NormStatistics{.norm = norm, .unbiased_var = like(gamma)}).unbiased_var);
  } else {
    record(ops::NormStatistics{norm, running_mean, running_var});
  }
  return record(ops::ChannelAffine{norm, like(x)}).y;
}

namespace ops {

void NormStatistics::lower() const {
  using K = kernels::BatchNormCoefficients;
  Graph& graph = norm.x.graph();
  const K kernel{
      .matrix = matrix_of(norm.x), .count = norm.count, .epsilon = graph.options().batch_norm_epsilon()};
  const Call<K> call = norm.count > 0 ? measure_batch(*this, kernel) : emit(graph, kernel);
  call.reads(&K::running_mean, running_mean).reads(&K::running_var, running_var);
  call.reads(&K::gamma, norm.gamma).reads(&K::beta, norm.beta).reads(&K::offset, offset);
  call.writes(&K::mean, norm.mean).writes(&K::inverse_deviation, norm.inverse_deviation);
  call.writes(&K::scale, norm.scale).writes(&K::shift, norm.shift).writes(&K::unbiased_var, unbiased_var);
  call.writes(&K::offset_shift, offset_shift).writes(&K::relu_centring, relu_centring);
}

void ChannelAffine::lower() const {
  using K = kernels::ChannelAffine;
  emit(y.graph(), K{.matrix = matrix_of(y)})
      .reads(&K::x, affine.x)
      .reads(&K::scale, affine.scale)
      .reads(&K::shift, affine.shift)
      .writes_over(&K::y, y, &K::x);
}

void ChannelAffine::gradient(Gradients& gradients) const {
  using K = kernels::ChannelGradientSums;
  const Tensor dy = gradients.of(y);
  const Draft sums(K{.matrix = matrix_of(y)});
  sums.reads(&K::dy, dy).writes(&K::partials, partials_for(y));
  if (affine.is_norm()) {
    sums.reads(&K::x, affine.x).reads(&K::mean, affine.mean);
    sums.reads(&K::scale, affine.scale).reads(&K::shift, affine.shift);
  }
  record_launch(sums);
  affine.add_dx(dy, {}, affine.finish_sums(y, sums[&K::partials], gradients), gradients);
}

Tensor Affine::finish_sums(const kernels::ChannelMatrix& summed, Tensor partials,
                           Gradients& gradients) const {
  ChannelTotals totals{summed, count, partials, inverse_deviation, {}, like(shift)};
  if (is_norm()) {
    totals.d_gamma = like(gamma);
    totals.corrections = x.graph().temporary({DType::fp32, {2, x.channels()}});
  }
  record(totals);
  gradients.add(gamma, totals.d_gamma);
  gradients.add(is_norm() ? beta : shift, totals.d_beta);
  return totals.corrections;
}

void Affine::add_dx(Tensor g, Activation activation, Tensor corrections, Gradients& gradients) const {
  if (!is_norm()) return gradients.add(x, g);
  using K = kernels::BatchNormGradient;
  const Tensor dx = like(x);
  record_launch(Draft(K{.matrix = matrix_of(x), .activation = activation})
                    .reads(&K::dy, g)
                    .reads(&K::x, x)
                    .reads(&K::mean, mean)
                    .reads(&K::scale, scale)
                    .reads(&K::shift, shift)
                    .reads(&K::corrections, corrections)
                    .writes_over(&K::dx, dx, &K::x));
  gradients.add(x, dx);
}

}  // namespace ops
}  // namespace kiln
