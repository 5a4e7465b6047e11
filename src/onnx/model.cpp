#include "onnx/model.h"

#include <ranges>

#include "onnx/forms.h"

namespace kiln::onnx {
namespace {

struct Trace {
  Trace(const Network& network, int64_t batch) {
    Shape shape = network.image;
    shape.insert(shape.begin(), batch);
    logits = network.forward(graph.input({DType::fp32, shape}));
  }

  // Those that the logits depend on, in order.
  std::vector<const OpNode*> needed_ops() const {
    std::set<int> needed{logits.id()};
    std::vector<const OpNode*> ops;
    for (const OpNode& op : graph.ops() | std::views::reverse) {
      if (std::ranges::none_of(op.outputs(), [&](Tensor output) { return needed.contains(output.id()); }))
        continue;
      ops.push_back(&op);
      for (const Tensor input : op.inputs()) needed.insert(input.id());
    }
    std::ranges::reverse(ops);
    return ops;
  }

  Graph graph{TraceOptions()};
  Tensor logits;
};

std::string graph_of(const Network& network, Trace& trace, Trace& twin) {
  Writer writer(network.name);
  Values values(writer, trace.graph, twin.graph, network.layout, network.weights);
  const Shape& image = network.image;
  values.set(trace.graph.inputs()[0], writer.input("input", {-1, image[2], image[0], image[1]}),
             Order::channels_first);
  for (const OpNode* op : trace.needed_ops()) {
    writer.set_layer(op->layer());
    try {
      translate(*op, values);
    } catch (const Error& error) {
      fail("cannot export the op '{}' in {}: {}", op->name(),
           op->layer().empty() ? network.name : op->layer(), error.what());
    }
  }
  writer.output("logits", values.get(trace.logits, Order::as_traced), {-1, trace.logits.channels()});
  return writer.bytes();
}

}  // namespace

// A trace has one batch size. Two of them show which extents follow it, and that nothing else does.
std::string encode(const Network& network) {
  constexpr const char* kDependsOnBatch =
      "cannot export {} for any batch size, as it computes something else for each";
  Trace five(network, 5);
  Trace seven(network, 7);
  require(five.graph.value_count() == seven.graph.value_count(), kDependsOnBatch, network.name);
  const std::string graph = graph_of(network, five, seven);
  require(graph == graph_of(network, seven, five), kDependsOnBatch, network.name);
  return model_of(graph, network.producer_version, network.metadata);
}

}  // namespace kiln::onnx
