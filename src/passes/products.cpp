// Where only one pass reads a narrow 1x1 convolution's result, a kernel of kernels/products.h does both.
#include "kernels/products.h"

#include "kernels/library.h"
#include "passes/launches.h"
#include "passes/passes.h"

namespace kiln {
namespace {

using kernels::Convolution;
using kernels::ConvPass;

// A launch that multiplies rows by a matrix.
struct RowProduct {
  Tensor left, filter;
  int depth = 0;  // 0 if there is none.
  kernels::ConvShape shape = {};
};

RowProduct product_behind(Tensor result, ConvPass pass, const kernels::ChannelMatrix& matrix) {
  const auto conv = writer<Convolution>(result);
  if (!conv || (*conv)->pass != pass || !(*conv)->shape.is_matrix_product()) return {};
  const kernels::ConvShape& shape = (*conv)->shape;
  const bool forward = pass == ConvPass::forward;
  const int64_t depth = forward ? shape.in_channels : shape.out_channels;
  if (shape.in_pixels() != matrix.rows) return {};  // A reshape may lie between.
  if ((*conv)[&Convolution::shift] || !is_read_once(result)) return {};
  return {(*conv)[forward ? &Convolution::x : &Convolution::y], (*conv)[&Convolution::filter],
          static_cast<int>(depth), shape};
}

void fuse_affine(Call<kernels::ChannelAffine> pass, const ProductTest& takes) {
  using P = kernels::ChannelAffine;
  using K = kernels::ProductAffine;
  const kernels::ChannelMatrix matrix = pass->matrix;
  const RowProduct first = product_behind(pass[&P::x], ConvPass::forward, matrix);
  if (first.depth == 0) return;
  RowProduct second = product_behind(pass[&P::residual], ConvPass::forward, matrix);
  if (second.depth > 0 && !takes({ConvPass::forward, first.shape, pass->activation, second.depth}))
    second = {};
  if (second.depth == 0 &&
      !takes({ConvPass::forward, first.shape, pass->activation, 0, bool(pass[&P::residual])}))
    return;

  if (second.depth > 0) pass.reads(&P::residual, {});
  pass.reads(&P::x, {}).writes_over(&P::y, pass[&P::y], &P::residual);
  const Draft call(K{.depth = first.depth, .depth2 = second.depth, .pass = pass.kernel()});
  call.reads(&K::left, first.left).reads(&K::filter, first.filter);
  call.reads(&K::left2, second.left).reads(&K::filter2, second.filter).embed(call->pass, pass);
  pass.node().become(call.node());
}

// `Sums` is either kernel that begins a tail's gradient.
template <class Sums>
void fuse_sums(Call<Sums> sums, const ProductTest& takes) {
  using P = kernels::ShortcutGradientSums;
  using K = kernels::ProductSums;
  P kernel{.matrix = sums->matrix, .activation = sums->activation};
  if constexpr (std::is_same_v<Sums, P>) {
    if (sums[&P::x2]) return;
    kernel.sampled = sums->sampled;
  }
  if (!sums[&Sums::mask] && !sums[&Sums::derivatives]) return;
  const auto behind = [&](Tensor term) {
    return product_behind(term, ConvPass::data_gradient, kernel.matrix);
  };
  Tensor other = sums[&Sums::dy2];
  RowProduct product = behind(sums[&Sums::dy]);
  if (product.depth == 0 && !kernel.sampled.skips()) product = behind(std::exchange(other, sums[&Sums::dy]));
  const Tensor x = sums[&Sums::x];
  if (product.depth == 0 || !takes({ConvPass::data_gradient, product.shape, kernel.activation, 0, bool(other),
                                    bool(x), kernel.sampled}))
    return;

  const Draft pass(kernel);
  pass.reads(&P::dy2, other)
      .reads(&P::mask, sums[&Sums::mask])
      .reads(&P::derivatives, sums[&Sums::derivatives])
      .reads(&P::x, x)
      .reads(&P::mean, sums[&Sums::mean]);
  pass.writes(&P::partials, sums[&Sums::partials]).writes(&P::g, sums[&Sums::g]);
  if (!kernel.sampled.skips()) pass.writes_over(&P::g, sums[&Sums::g], &P::dy2);
  const Draft call(K{.depth = product.depth, .pass = kernel});
  call.reads(&K::left, product.left).reads(&K::filter, product.filter).template embed<P>(call->pass, pass);
  sums.node().become(call.node());
}

// The product's result is still stored, for the gate and for backward.
void fuse_image_sums(Call<kernels::ImageSums> sums, const ProductTest& takes) {
  using K = kernels::ProductImageSums;
  const Tensor x = sums[&kernels::ImageSums::x];
  const auto conv = writer<Convolution>(x);
  if (!conv || (*conv)[&Convolution::shift] || readers_of(x).front() != &sums.node()) return;
  const kernels::ConvShape shape = (*conv)->shape;
  const kernels::ImageMatrices& matrices = sums->matrices;
  if (!shape.is_matrix_product() || shape.batch != matrices.images ||
      shape.out_channels != matrices.each.channels)
    return;
  if (!takes({.pass = ConvPass::forward, .shape = shape, .activation = sums->inner, .pools = true})) return;

  sums.reads(&kernels::ImageSums::x, {});
  const Draft call(K{.depth = static_cast<int>(shape.in_channels)});
  call.reads(&K::left, (*conv)[&Convolution::x]).reads(&K::filter, (*conv)[&Convolution::filter]);
  call.writes(&K::x, x).embed(call->pass, sums);
  sums.node().become(call.node());
  erase_launch(conv->node());
}

}  // namespace

void use_own_products(Graph& graph, const ProductTest& takes_product) {
  for (LaunchNode& node : graph.launches()) {
    if (const auto affine = Call<kernels::ChannelAffine>::match(node)) fuse_affine(*affine, takes_product);
    if (const auto sums = Call<kernels::ChannelGradientSums>::match(node)) fuse_sums(*sums, takes_product);
    if (const auto sums = Call<kernels::ShortcutGradientSums>::match(node)) fuse_sums(*sums, takes_product);
    if (const auto sums = Call<kernels::ImageSums>::match(node)) fuse_image_sums(*sums, takes_product);
  }
  prune(graph);  // The convolutions.
}

}  // namespace kiln
