#include "kernels/elementwise.h"
#include "ops/internal.h"

namespace kiln {
namespace {

struct DropoutOp {
  static constexpr const char* kName = "dropout";
  Tensor x, y;
  float rate;
  uint32_t site;

  std::string attributes() const { return fmt::format("rate {}", rate); }
  Tensors inputs() const { return {x, x.graph().noise_key()}; }
  Tensors outputs() const { return {y}; }

  // The same site draws the same noise.
  void gradient(Gradients& gradients) const {
    gradients.add(x, record(DropoutOp{gradients.of(y), like(x), rate, site}).y);
  }

  void lower() const {
    using K = kernels::Dropout;
    emit(x.graph(), K{.dtype = x.dtype(), .count = elements(x.shape()), .rate = rate, .site = site})
        .reads(&K::x, x)
        .reads(&K::key, x.graph().noise_key())
        .writes_over(&K::y, y, &K::x);
  }
};

}  // namespace

Tensor dropout(Tensor x, float rate) {
  check_floating("dropout", x);
  Graph& graph = x.graph();
  graph.check(rate >= 0 && rate < 1, "dropout takes a rate from 0 to below 1, not {}", rate);
  if (rate == 0 || !graph.options().training) return x;
  return record(DropoutOp{x, like(x), rate, graph.next_noise_site()}).y;
}

Tensor drop_path(Tensor x, float rate) {
  check_floating("drop_path", x);
  Graph& graph = x.graph();
  graph.check(rate >= 0 && rate < 1, "drop_path takes a rate from 0 to below 1, not {}", rate);
  graph.check(!x.shape().empty(), "drop_path takes [batch, ...], not a number");
  if (rate == 0 || !graph.options().training) return x;
  Shape samples(x.shape().size(), 1);
  samples[0] = x.shape()[0];
  const std::vector<float> ones(samples[0], 1);
  return cast(x * dropout(graph.constant({DType::fp32, samples}, std::as_bytes(std::span(ones))), rate),
              x.dtype());
}

}  // namespace kiln
