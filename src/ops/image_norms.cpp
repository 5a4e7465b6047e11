// Norms whose statistics are each image's own. They are formulas, written so that the passes fuse them.
#include "ops/batch_norm.h"
#include "ops/chain.h"

namespace kiln {

// The statistics are kept by channel, so that x is never reshaped, and the last chain can take in what
// follows it.
Tensor group_norm(Tensor x, int groups, Tensor gamma, Tensor beta, float epsilon) {
  check_image("group_norm", x);
  ops::check_vectors("group_norm", x, {gamma, beta});
  x.graph().check(groups > 0 && x.channels() % groups == 0,
                  "group_norm cannot cut {} channels into {} groups", x.channels(), groups);
  x.graph().check(epsilon > 0, "group_norm takes a positive epsilon, not {}", epsilon);
  const auto group_mean = [&](Tensor values) {
    const Tensor by_channel = mean(values, {1, 2}, true);
    const Tensor grouped = reshape(by_channel, {x.shape()[0], groups, x.channels() / groups});
    Formula formula;
    const Expression value = formula.load(mean(grouped, {2}, true));
    return reshape(record(ops::chain_of("repeat", formula, value, like(grouped))).results[0],
                   by_channel.shape());
  };
  const auto wide = [&] { return cast(x, DType::fp32); };  // Each chain widens for itself.
  const Tensor centre = group_mean(wide());
  // The variance is least at the mean, so its gradient by that is zero.
  const Tensor scale = rsqrt(group_mean(pow(wide() - stop_gradient(centre), 2)) + epsilon) * gamma;
  return cast((wide() - centre) * scale + beta, x.dtype());
}

Tensor global_response_norm(Tensor x, Tensor gamma, Tensor beta, float epsilon) {
  check_image("global_response_norm", x);
  ops::check_vectors("global_response_norm", x, {gamma, beta});
  x.graph().check(epsilon > 0, "global_response_norm takes a positive epsilon, not {}", epsilon);
  Formula formula;
  const Expression value = formula.load(x);
  const Expression square = formula.apply(kernels::Code::multiply, value, value);
  const Tensor squares = x.graph().temporary({DType::fp32, {x.shape()[0], 1, 1, x.channels()}});
  record(ops::Chain("sum_of_squares", x.shape(), formula, {square}, {squares}));
  // The floor gives a channel of zeros no gradient, where the root's would be infinite.
  const Tensor norms = sqrt(maximum(squares, 1e-30F));
  const Tensor gate = 1 + gamma * norms / (mean(norms, {-1}, true) + epsilon);
  return add_bias(cast(x * gate, x.dtype()), beta);
}

}  // namespace kiln
