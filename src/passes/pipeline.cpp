#include "passes/pipeline.h"

#include <limits>

#include "kernels/products.h"
#include "passes/passes.h"

namespace kiln {
namespace {

void check_size(Tensor tensor, const std::string& layer) {
  if (elements(tensor.shape()) <= std::numeric_limits<int32_t>::max()) return;
  throw TensorTooLarge(
      fmt::format("makes a tensor of 2^31 elements or more, {} in {}", to_string(tensor.shape()), layer));
}

// Ahead of the passes, since a kernel counts the places of a tensor that fusion spares it from storing.
void check_sizes(const Graph& graph) {
  for (const OpNode& op : graph.ops()) {
    for (const Tensors& tensors : {op.outputs(), op.inputs()}) {
      for (const Tensor tensor : tensors) check_size(tensor, op.layer());
    }
  }
}

ProductTest product_test(Graph& graph, Choice where) {
  return [&target = graph.options().target, where](const kernels::ProductProblem& problem) {
    if (where == Choice::never || !problem.is_narrow() || !target.runs_product ||
        !target.runs_product(problem))
      return false;
    return where == Choice::always || (target.prefers_product && target.prefers_product(problem));
  };
}

DepthwiseTest depthwise_test(Graph& graph, Choice where) {
  return [&target = graph.options().target, where](const kernels::DepthwiseProblem& problem) {
    return where == Choice::always || (target.prefers_depthwise && target.prefers_depthwise(problem));
  };
}

Program program_of(Graph& graph) {
  Program program{.constants = graph.constants(), .input_checks = graph.input_checks()};
  const auto span_of = [&](Tensor tensor) { return graph.value(graph.storage_of(tensor)).home.value(); };
  for (const LaunchNode& node : graph.launches()) {
    Instruction& instruction =
        (node.setup ? program.setup : program.instructions)
            .emplace_back(Instruction{.call = node.call, .layer = node.layer, .stream = node.stream});
    for (const LaunchNode::Operand& operand : node.operands) {
      check_size(operand.tensor, node.layer);
      instruction.operands.push_back({operand.field, span_of(operand.tensor), operand.access});
    }
  }
  for (const Tensor input : graph.inputs()) program.inputs.push_back(span_of(input));
  for (const Tensor output : graph.outputs()) program.outputs.push_back(span_of(output));
  order_streams(program);
  return program;
}

}  // namespace

std::vector<Pass> forward_passes(const CompileOptions& options, const Purpose& purpose) {
  const bool fuse = options.fuse;
  const bool differentiates = bool(purpose.differentiate);
  const auto gram_tails = [where = options.gram_tails, products = options.own_products](Graph& graph) {
    rewrite_gram_tails(graph, where == Choice::automatic, product_test(graph, products));
  };
  const auto depthwise = [differentiates, where = options.own_depthwise](Graph& graph) {
    use_own_depthwise(graph, differentiates, depthwise_test(graph, where));
  };
  return {
      {"stem-cells", fuse, move_stem_to_cells},
      {"layer-scales", fuse, fold_layer_scales},
      {"pad-channels", true, pad_channels_to_multiple},
      {"image-padding", fuse, fuse_image_padding},
      {"layer-norms", fuse, fuse_layer_norm_biases},
      {"norm-tails", fuse, fuse_norm_tails},
      {"depthwise", fuse && options.own_depthwise != Choice::never, depthwise},
      {"gates", fuse, fuse_gates},
      {"upsample-tails", fuse, fuse_upsample_tails},
      {"norm-pools", fuse && purpose.kind != Purpose::Kind::inference, fuse_norm_pools},
      {"gram-tails", fuse && differentiates && options.gram_tails != Choice::never, gram_tails},
      {"fold", fuse && purpose.kind == Purpose::Kind::inference, fold_into_convolutions},
      {"chains", fuse, [=](Graph& graph) { join_chains(graph, differentiates); }},
  };
}

std::vector<Pass> pipeline(const CompileOptions& options, const Purpose& purpose) {
  const bool fuse = options.fuse;
  const auto recompute = [loss = purpose.loss, sparingly = !options.recompute](Graph& graph) {
    recompute_activations(graph, loss, sparingly);
  };
  const auto own_products = [where = options.own_products](Graph& graph) {
    use_own_products(graph, product_test(graph, where));
  };
  std::vector<Pass> passes = forward_passes(options, purpose);
  passes.insert(
      passes.end(),
      {
          {"gradients", bool(purpose.differentiate), purpose.differentiate},
          {"loss-gradients", fuse, fuse_loss_gradients},
          {"zero-pixels", fuse, skip_zero_pixels},
          {"gradient-chains", fuse, [](Graph& graph) { join_chains(graph, false); }},
          {"transposes", fuse, fold_transposes},
          {"lower", true, lower_ops},
          {"announce", purpose.kind != Purpose::Kind::check, announce_convolutions},
          {"own-products", fuse && options.own_products != Choice::never, own_products},
          {"bias-sums", fuse, fuse_depthwise_bias_sums},
          {"fused-engines", fuse && purpose.kind == Purpose::Kind::training, use_fused_engines},
          {"recompute", bool(purpose.loss), recompute},
          {"small-copies", fuse, batch_small_copies},
          {"side-stream", options.side_stream, overlap_filter_gradients},
          {"update", bool(purpose.update), purpose.update},
          {"prune", true, prune},
          {"set-up", fuse && purpose.kind == Purpose::Kind::inference, extract_setup},
          {"totals", fuse, fold_totals},
          {"hoist", true, hoist_urgent},
          {"poison", options.poison, poison_dead_values},
          {"arena", true, [reuse = options.reuse_memory](Graph& graph) { place_in_arena(graph, reuse); }},
      });
  return passes;
}

void lower_late_ops(Graph& graph, const CompileOptions& options) {
  if (options.fuse) {
    join_chains(graph, false);
    fold_transposes(graph);
  }
  lower_ops(graph);
}

void verify(Graph& graph) {
  std::vector<bool> written(graph.value_count());
  for (const LaunchNode& node : graph.launches()) {
    for (const LaunchNode::Operand& operand : node.operands) {
      require(
          operand.access == Access::write || written[operand.tensor.id()] || graph.value(operand.tensor).home,
          "{} {} reads a {} tensor that nothing has written", node.layer, node.call.name(),
          to_string(operand.tensor.shape()));
      written[operand.tensor.id()] = true;  // A launch of two parts reads what its first has written.
    }
  }
  for (const OpNode& op : graph.ops()) {
    for (const Tensor input : op.inputs()) {
      require(written[input.id()] || graph.ops().producer(input) == nullptr,
              "{} {} reads a {} tensor before it is written", op.layer(), op.name(),
              to_string(input.shape()));
    }
    for (const Tensor output : op.outputs()) written[output.id()] = true;
  }
}

Program compile(Graph& graph, const CompileOptions& options, const Purpose& purpose) {
  check_sizes(graph);
  if (options.observe) options.observe(kTraced, graph);
  for (const Pass& pass : pipeline(options, purpose)) {
    if (pass.applies) {
      pass.run(graph);
      verify(graph);
    }
    if (options.observe) options.observe(pass.name, graph);
  }
  return program_of(graph);
}

}  // namespace kiln
