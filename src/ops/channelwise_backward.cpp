// Batch norm's gradient takes two passes over the activations: one for two sums a channel, and one for dx.
#include "kernels/library.h"
#include "ops/channelwise.h"
#include "ops/conv_shape.h"

namespace kiln {
namespace {

using kernels::AffineGradients;
using kernels::BatchNormGradient;
using kernels::ChannelAffine;
using kernels::ChannelMatrix;
using kernels::Convolution;
using kernels::NormPool;
using kernels::NormPoolGradient;
using kernels::PairedNormGradient;
using Coefficients = kernels::BatchNormCoefficients;
using Sums = kernels::ChannelGradientSums;
using ShortcutSums = kernels::ShortcutGradientSums;

Tensor mean_of(Tensor scale) { return scale ? norm_of(scale)[&Coefficients::mean] : Tensor(); }

Tensor mask_of(Call<ChannelAffine> forward) {
  if (is_identity(forward->activation) || !forward->activation.is<kernels::Rectifier>()) return {};
  return forward.writes(&ChannelAffine::mask, {DType::uint8, {forward->matrix.mask_bytes()}});
}

Tensor derivatives_of(Call<ChannelAffine> forward) {
  if (forward->activation.is<kernels::Rectifier>()) return {};
  return forward.writes(&ChannelAffine::derivatives, type_of(forward[&ChannelAffine::y]));
}

// The gradient of a tail, as one or two terms, of which the second may hold only some of the pixels.
struct Terms {
  Tensor dy;
  Tensor dy2;
  kernels::Subsampling sampled = {};
};

// If `term` is the data gradient of a strided 1x1 convolution, replaces it with its pixels that are not zero.
// Those are a convolution of their own, at stride 1; the first is pruned unless something else reads it.
bool drop_zero_pixels(Tensor& term, kernels::Subsampling& sampled) {
  Graph& graph = term.graph();
  const auto node = producer_of(term);
  const auto strided = node != graph.nodes().end() ? Call<Convolution>::match(*node) : std::nullopt;
  if (!strided || (*strided)->pass != kernels::ConvPass::data_gradient) return false;
  const kernels::ConvShape whole = (*strided)->shape;
  if (!subsamples(whole)) return false;

  const Call<Convolution> dense(*graph.nodes().insert(node, *node));
  dense->shape = over_sampled_pixels(whole);
  term = dense.writes(&Convolution::result,
                      {whole.dtype, {whole.batch, whole.out_height(), whole.out_width(), whole.in_channels}});
  sampled = {static_cast<unsigned>(whole.stride.height), static_cast<unsigned>(whole.height),
             static_cast<unsigned>(whole.width)};
  return true;
}

Terms terms_of_tail(Call<ChannelAffine> forward, Gradients& gradients) {
  const auto [dy, dy2] = gradients.terms_of(forward[&ChannelAffine::y]);
  Terms terms{dy, dy2};
  if (!dy2 || !forward[&ChannelAffine::residual] || !forward[&ChannelAffine::scale]) return terms;
  if (!drop_zero_pixels(terms.dy2, terms.sampled) && drop_zero_pixels(terms.dy, terms.sampled))
    std::swap(terms.dy, terms.dy2);
  return terms;
}

struct FirstPass {
  Tensor g;               ///< The gradient of x * scale + shift,
  Activation activation;  ///< once this activation's gradient has been applied to it.
  Tensor partials;
  Tensor partials2 = {};  ///< Of the residual's batch norm.
};

FirstPass sum_beside_shortcut(Call<ChannelAffine> forward, const Terms& terms) {
  const ChannelMatrix matrix = forward->matrix;
  const auto sums =
      emit(terms.dy.graph(),
           ShortcutSums{.matrix = matrix, .activation = forward->activation, .sampled = terms.sampled});
  sums.reads(&ShortcutSums::dy, terms.dy)
      .reads(&ShortcutSums::dy2, terms.dy2)
      .reads(&ShortcutSums::mask, mask_of(forward))
      .reads(&ShortcutSums::derivatives, derivatives_of(forward))
      .reads(&ShortcutSums::x, forward[&ChannelAffine::x])
      .reads(&ShortcutSums::mean, mean_of(forward[&ChannelAffine::scale]));
  FirstPass result{sums.writes_over(&ShortcutSums::g, &ShortcutSums::dy), Activation(),
                   sums.writes(&ShortcutSums::partials, partials_of(matrix))};
  if (const Tensor mean2 = mean_of(forward[&ChannelAffine::residual_scale])) {
    sums.reads(&ShortcutSums::x2, forward[&ChannelAffine::residual]).reads(&ShortcutSums::mean2, mean2);
    result.partials2 = sums.writes(&ShortcutSums::partials2, partials_of(matrix));
  }
  return result;
}

// Takes the gradient back through the activation, and sums it by channel. Batch norm keeps x for backward
// anyway, so it needs a mask only behind a residual.
FirstPass sum_by_channel(Call<ChannelAffine> forward, Gradients& gradients) {
  const Terms terms = terms_of_tail(forward, gradients);
  if (terms.sampled.stride > 1 || forward[&ChannelAffine::residual_scale])
    return sum_beside_shortcut(forward, terms);

  const Tensor scale = forward[&ChannelAffine::scale];
  const bool keeps = forward[&ChannelAffine::residual] || !scale;
  const Tensor mask = keeps ? mask_of(forward) : Tensor();
  const Tensor derivatives = keeps ? derivatives_of(forward) : Tensor();
  const auto sums =
      emit(terms.dy.graph(), Sums{.matrix = forward->matrix, .activation = forward->activation});
  sums.reads(&Sums::dy, terms.dy).reads(&Sums::dy2, terms.dy2).reads(&Sums::mask, mask);
  sums.reads(&Sums::derivatives, derivatives);
  if (scale) {
    sums.reads(&Sums::x, forward[&ChannelAffine::x]).reads(&Sums::mean, mean_of(scale));
    sums.reads(&Sums::scale, scale).reads(&Sums::shift, forward[&ChannelAffine::shift]);
  }
  const Tensor partials = sums.writes(&Sums::partials, partials_of(forward->matrix));
  if (mask || derivatives || terms.dy2)
    return {sums.writes_over(&Sums::g, &Sums::dy), Activation(), partials};
  return {terms.dy, forward->activation, partials};
}

// Finishes the sums over `summed`: adds the gradients of gamma and beta, and returns the corrections for dx.
Tensor finish_sums(Tensor scale, const ChannelMatrix& summed, Tensor partials, Gradients& gradients) {
  Graph& graph = scale.graph();
  const Call<Coefficients> norm = norm_of(scale);
  const bool from_batch = !norm[&Coefficients::running_mean];
  const auto totals =
      emit(graph, AffineGradients{.matrix = summed, .inverse_count = from_batch ? 1 / norm->count : 0});
  totals.reads(&AffineGradients::partials, partials)
      .reads(&AffineGradients::inverse_deviation, norm[&Coefficients::inverse_deviation]);
  const Tensor corrections =
      totals.writes(&AffineGradients::corrections, {DType::fp32, {2, summed.channels}});
  gradients.add(norm[&Coefficients::gamma], totals.writes(&AffineGradients::d_gamma, per_channel(summed)));
  gradients.add(norm[&Coefficients::beta], totals.writes(&AffineGradients::d_beta, per_channel(summed)));
  if (from_batch && graph.options().sync_bn_ranks > 0) all_reduce(corrections, kernels::Traffic::statistics);
  return corrections;
}

void paired_backward(Call<ChannelAffine> forward, const FirstPass& first, Tensor corrections,
                     Gradients& gradients) {
  using Pair = PairedNormGradient;
  const Tensor scale = forward[&ChannelAffine::scale];
  const Tensor scale2 = forward[&ChannelAffine::residual_scale];
  const Tensor corrections2 = finish_sums(scale2, forward->matrix, first.partials2, gradients);
  const auto pair = emit(scale.graph(), Pair{.matrix = forward->matrix}).reads(&Pair::g, first.g);
  pair.reads(&Pair::x, forward[&ChannelAffine::x]).reads(&Pair::x2, forward[&ChannelAffine::residual]);
  pair.reads(&Pair::mean, mean_of(scale)).reads(&Pair::scale, scale).reads(&Pair::corrections, corrections);
  pair.reads(&Pair::mean2, mean_of(scale2))
      .reads(&Pair::scale2, scale2)
      .reads(&Pair::corrections2, corrections2);
  gradients.add(pair[&Pair::x], pair.writes_over(&Pair::dx, &Pair::x));
  gradients.add(pair[&Pair::x2], pair.writes_over(&Pair::dx2, &Pair::x2));
}

}  // namespace

void add_bias_backward(Call<ChannelAffine> forward, Gradients& gradients) {
  const FirstPass first = sum_by_channel(forward, gradients);
  gradients.add(forward[&ChannelAffine::residual], first.g);
  gradients.add(forward[&ChannelAffine::shift],
                emit(first.g.graph(), AffineGradients{.matrix = forward->matrix})
                    .reads(&AffineGradients::partials, first.partials)
                    .writes(&AffineGradients::d_beta, per_channel(forward->matrix)));
  gradients.add(forward[&ChannelAffine::x], first.g);
}

void batch_norm_backward(Call<ChannelAffine> forward, Gradients& gradients) {
  const Tensor x = forward[&ChannelAffine::x];
  const Tensor scale = forward[&ChannelAffine::scale];
  const FirstPass first = sum_by_channel(forward, gradients);
  const Tensor corrections = finish_sums(scale, forward->matrix, first.partials, gradients);
  if (first.partials2) return paired_backward(forward, first, corrections, gradients);

  gradients.add(forward[&ChannelAffine::residual], first.g);
  gradients.add(x,
                emit(x.graph(), BatchNormGradient{.matrix = forward->matrix, .activation = first.activation})
                    .reads(&BatchNormGradient::dy, first.g)
                    .reads(&BatchNormGradient::x, x)
                    .reads(&BatchNormGradient::mean, mean_of(scale))
                    .reads(&BatchNormGradient::scale, scale)
                    .reads(&BatchNormGradient::shift, forward[&ChannelAffine::shift])
                    .reads(&BatchNormGradient::corrections, corrections)
                    .writes_over(&BatchNormGradient::dx, &BatchNormGradient::x));
}

void norm_pool_backward(Call<NormPool> forward, Gradients& gradients) {
  const Tensor x = forward[&NormPool::x];
  const Tensor y = forward[&NormPool::y];
  const Tensor scale = forward[&NormPool::scale];
  const ChannelMatrix pooled = matrix_of(y);
  const auto [dy, dy2] = gradients.terms_of(y);
  const auto sums = emit(x.graph(), Sums{.matrix = pooled, .activation = forward->activation});
  sums.reads(&Sums::dy, dy).reads(&Sums::dy2, dy2);
  sums.reads(&Sums::x, forward.writes(&NormPool::chosen, type_of(y))).reads(&Sums::mean, mean_of(scale));
  sums.reads(&Sums::scale, scale).reads(&Sums::shift, forward[&NormPool::shift]);
  const Tensor g = sums.writes_over(&Sums::g, &Sums::dy);
  const Tensor corrections =
      finish_sums(scale, pooled, sums.writes(&Sums::partials, partials_of(pooled)), gradients);
  const Tensor winners = forward.writes(&NormPool::winners, {DType::uint8, y.shape()});
  gradients.add(x, emit(x.graph(), NormPoolGradient{.shape = forward->shape})
                       .reads(&NormPoolGradient::g, g)
                       .reads(&NormPoolGradient::winners, winners)
                       .reads(&NormPoolGradient::x, x)
                       .reads(&NormPoolGradient::mean, mean_of(scale))
                       .reads(&NormPoolGradient::scale, scale)
                       .reads(&NormPoolGradient::corrections, corrections)
                       .writes_over(&NormPoolGradient::dx, &NormPoolGradient::x));
}

}  // namespace kiln
