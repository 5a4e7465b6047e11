// Work on tensors that exist already. None of it has a gradient.
#include "kernels/elementwise.h"
#include "ops/chain.h"

namespace kiln {

using kernels::AllReduce;
using kernels::Convert;
using kernels::Fill;

namespace {

Convert conversion(Tensor destination, Tensor source, float factor) {
  return {
      .from = source.dtype(), .to = destination.dtype(), .count = elements(source.shape()), .factor = factor};
}

}  // namespace

void record_copy(Tensor destination, Tensor source) {
  record_launch(
      Draft(conversion(destination, source, 1)).reads(&Convert::x, source).writes(&Convert::y, destination));
}

void deliver(Tensor value, Region region, int64_t element) {
  Graph& graph = value.graph();
  require(graph.value(value).home || graph.ops().producer(value) != nullptr, "{}: nothing computes its value",
          graph.layer());
  const Tensor place = graph.at(region, element * size_of(value.dtype()), type_of(value));
  if (graph.value(value).home) {
    record_copy(place, value);
  } else {
    graph.value(value).home = graph.value(place).home;
  }
}

LaunchNode& copy_into(Tensor destination, Tensor source, float factor) {
  const auto call = emit(source.graph(), conversion(destination, source, factor));
  return call.reads(&Convert::x, source).writes(&Convert::y, destination).node();
}

void lower_as_view(Tensor view, Tensor source) {
  Graph& graph = view.graph();
  const Tensor storage = graph.storage_of(source);
  if (const std::optional<Span> home = graph.value(view).home) {
    if (graph.value(storage).home) {
      copy_into(view, storage);
      return;
    }
    graph.value(storage).home = home;
  }
  graph.value(view).view_of = storage;
}

LaunchNode& add_into(Tensor destination, Tensor source) {
  Formula formula;
  const Expression before = formula.load(destination);
  const Expression after = formula.apply(kernels::Code::add, before, formula.load(source));
  ops::chain_of("add", formula, after, destination).lower();
  return source.graph().launches().back();
}

LaunchNode& clear(Tensor tensor) {
  return emit(tensor.graph(), Fill{.bytes = type_of(tensor).bytes(), .byte = 0})
      .writes(&Fill::data, tensor)
      .node();
}

LaunchNode& all_reduce(Tensor tensor, kernels::Traffic traffic) {
  const AllReduce kernel{.dtype = tensor.dtype(), .count = elements(tensor.shape()), .traffic = traffic};
  LaunchNode& launch = emit(tensor.graph(), kernel).updates(&AllReduce::data, tensor).node();
  launch.stream = Stream::comm;
  return launch;
}

}  // namespace kiln
