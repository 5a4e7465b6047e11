// The Gram tail: a widening 1x1 convolution, its batch norm and their tail as one op, whose statistics and
// gradients come from the convolution's narrow input. gram.h has the algebra.
#include "kernels/products.h"
#include "passes/gram.h"
#include "passes/passes.h"
#include "passes/pattern.h"
#include "passes/tails.h"

namespace kiln {
namespace {

struct GramTail {
  ops::AffineTail plain;  // Its x is never computed, nor that of a shortcut that is a Gram too.
  Gram main;
  std::optional<Gram> shortcut;

  std::string name() const { return "gram_conv1x1+" + plain.name(); }
  Tensors outputs() const { return plain.outputs(); }

  Tensors inputs() const {
    Tensors all = main.tensors();
    if (shortcut) std::ranges::copy(shortcut->tensors(), std::back_inserter(all));
    std::ranges::copy_if(plain.inputs(), std::back_inserter(all), [&](Tensor input) {
      return input != plain.affine.x && !(shortcut && input == plain.shortcut.x);
    });
    return all;
  }

  void lower() const {
    ops::AffineTail applied = plain;
    applied.affine = main.emit_product();
    if (shortcut) {
      applied.shortcut = shortcut->emit_product();
      applied.tail.residual = applied.shortcut.x;
    }
    applied.lower();
  }

  // A Gram needs only the sums of g. The pass that takes them serves a plain shortcut's batch norm too.
  void gradient(Gradients& gradients) const {
    const ops::Affine stored = shortcut ? ops::Affine() : plain.shortcut;
    const ops::ChannelSums sums = record(plain.first_pass(stored, gradients));
    const Tensor g = sums.g ? sums.g : sums.dy;
    if (stored.x) stored.add_dx(g, {}, stored.finish_sums(g, sums.partials, gradients), gradients);
    main.add_gradients(g, sums.partials, gradients);
    if (shortcut) shortcut->add_gradients(g, sums.partials, gradients);
    if (!plain.shortcut.x) gradients.add(plain.tail.residual, g);
  }
};

// The widening convolution whose result only `norm` reads, to measure it and to apply itself.
std::optional<ops::Conv> widening_before(const ops::Affine& norm) {
  const auto* conv = producer<ops::Conv>(norm.x);
  if (conv == nullptr || norm.count == 0 || !conv->shape.is_matrix_product()) return std::nullopt;
  Graph& graph = norm.x.graph();
  if (graph.is_exposed(norm.x) || graph.ops().readers(norm.x).size() != 2) return std::nullopt;
  return conv->shape.out_channels > conv->shape.in_channels ? std::optional(*conv) : std::nullopt;
}

// Whether the rewrite saves more bytes than its additions cost. `new_passes` are over tensors like z that
// only the rewrite needs.
bool gram_pays(const ops::Conv& conv, int new_passes, const Prices& prices) {
  const kernels::GramShape shape = gram_shape(conv.shape);
  const auto n = static_cast<double>(shape.rows);
  const double k = shape.narrow;
  const double w = shape.wide;
  // Reading z for its moments and its sums, the three of batch norm's second pass, and storing z at all.
  const int wide_passes = 5 + (prices.needs_own_products ? 2 : 0) - new_passes;
  // Reading a for a'a and for da, and storing the two terms of da.
  const int narrow_passes = 2 + (prices.needs_own_products ? 0 : 4) + passes_to_centre(conv.x);
  const double saved = n * static_cast<double>(size_of(shape.dtype)) * (wide_passes * w - narrow_passes * k);

  constexpr int kLaunches = 8;
  constexpr int kSmallMatrices = 12;
  const double per_flop =
      shape.dtype == DType::fp32 ? prices.bytes_per_single_flop : prices.bytes_per_half_flop;
  const double arithmetic = 4 * k * k * (n * per_flop + w * prices.bytes_per_exact_flop);
  const double matrices = sizeof(float) * (2.0 * shape.parts * (w + k) * k + kSmallMatrices * w * k);
  return saved > arithmetic + matrices + kLaunches * prices.bytes_per_launch;
}

// Without a residual, the plain gradient stores neither g nor an activation's derivatives.
int passes_added_to(const Tail& tail) {
  if (tail.residual || is_identity(tail.activation)) return 0;
  return tail.activation.is<activations::Rectifier>() ? 1 : 3;
}

// Whether forward and da would both be kernels of kiln's own.
bool has_own_products(const kernels::ConvShape& conv, const Tail& tail, const ProductTest& takes_product) {
  kernels::ConvShape feedback = conv;
  feedback.out_channels = conv.in_channels;
  return takes_product({kernels::ConvPass::forward, conv, tail.activation}) &&
         takes_product({kernels::ConvPass::forward, feedback, {}, static_cast<int>(conv.out_channels)});
}

}  // namespace

void rewrite_gram_tails(Graph& graph, bool only_where_it_pays, const ProductTest& takes_product) {
  const std::optional<Prices>& prices = graph.options().target.prices;
  const auto chosen = [&](const ops::Affine& norm, const Tail& tail) {
    const std::optional<ops::Conv> conv = widening_before(norm);
    const bool pays = conv && prices && gram_pays(*conv, passes_added_to(tail), *prices) &&
                      (!prices->needs_own_products || has_own_products(conv->shape, tail, takes_product));
    return pays || !only_where_it_pays ? conv : std::nullopt;
  };
  for_each_op<ops::AffineTail>(graph, [&](ops::AffineTail op) {
    // Either batch norm of a pair may have become the op's own.
    if (op.shortcut.x && !chosen(op.affine, op.tail)) {
      std::swap(op.affine, op.shortcut);
      op.tail.residual = op.shortcut.x;
    }
    const std::optional<ops::Conv> main = chosen(op.affine, op.tail);
    const std::optional<ops::Conv> shortcut = chosen(op.shortcut, op.tail);
    if (!main) return;
    if (!op.mask && !op.derivatives) op.keep_activation();
    const std::string layer = graph.layer();
    const GramTail tail{op, Gram(*main, op.affine),
                        shortcut ? std::optional(Gram(*shortcut, op.shortcut)) : std::nullopt};
    graph.set_layer(layer);
    replace(tail);
  });
}

}  // namespace kiln
