// Batch norm and biases. Both end in a ChannelAffine, which absorbs the residual add and the activation
// that follow it; their gradient rules then work from whatever it has become. In training, a batch norm also
// joins the batch norm that it is added to, or the max pool that follows it.
#include "ops/channelwise.h"

#include "ops/tail.h"

namespace kiln {
namespace {

using kernels::BatchNormCoefficients;
using kernels::ChannelAffine;
using kernels::ChannelMatrix;
using kernels::ChannelMoments;
using kernels::MaxPool;
using kernels::NormPool;
using kernels::RawMoments;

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

// Becomes the residual's scale and shift in the batch norm that it is added to.
bool join_other_branch(Node& self, Node& consumer) {
  const Call<ChannelAffine> own(self);
  const auto other = Call<ChannelAffine>::match(consumer);
  const Tensor x = own[&ChannelAffine::x];
  if (!other || !is_identity(own->activation) || (*other)[&ChannelAffine::residual] != own[&ChannelAffine::y])
    return false;
  if (!(*other)[&ChannelAffine::scale] || (*other)[&ChannelAffine::residual_scale]) return false;
  if ((*other)[&ChannelAffine::x] == x) return false;  // Each gradient is written over its own x.
  other->reads(&ChannelAffine::residual, x)
      .reads(&ChannelAffine::residual_scale, own[&ChannelAffine::scale])
      .reads(&ChannelAffine::residual_shift, own[&ChannelAffine::shift]);
  self = consumer;
  return true;
}

bool absorb_max_pool(Node& self, Node& consumer) {
  const Call<ChannelAffine> norm(self);
  const auto pool = Call<MaxPool>::match(consumer);
  if (!pool) return false;
  Node both{.call = KernelCall(NormPool{.shape = (*pool)->shape, .activation = norm->activation}),
            .layer = self.layer};
  Call<NormPool>(both)
      .reads(&NormPool::x, norm[&ChannelAffine::x])
      .reads(&NormPool::scale, norm[&ChannelAffine::scale])
      .reads(&NormPool::shift, norm[&ChannelAffine::shift])
      .writes(&NormPool::y, (*pool)[&MaxPool::y])
      .backward(norm_pool_backward);
  self = std::move(both);
  return true;
}

// Inference does better by folding each batch norm into its own convolution.
bool absorb_in_training(Node& self, Node& consumer) {
  if (absorb_tail<ChannelAffine>(self, consumer)) return true;
  if (Call<ChannelAffine>(self)[&ChannelAffine::residual]) return false;
  return join_other_branch(self, consumer) || absorb_max_pool(self, consumer);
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
  all_reduce(moments, kernels::Traffic::statistics);
  return emit(graph, kernel).reads(&BatchNormCoefficients::moments, moments);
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
  coefficients.writes(&Coefficients::mean, per_channel(matrix));
  coefficients.writes(&Coefficients::inverse_deviation, per_channel(matrix));
  const Tensor scale = coefficients.writes(&Coefficients::scale, per_channel(matrix));
  const Tensor shift = coefficients.writes(&Coefficients::shift, per_channel(matrix));
  if (from_batch) observe_statistics(coefficients, parameters);

  const auto affine = channel_affine(x, scale, shift).backward(batch_norm_backward);
  if (options.training) affine.node().absorb = absorb_in_training;
  return affine[&ChannelAffine::y];
}

}  // namespace kiln
