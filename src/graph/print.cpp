#include "graph/print.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

namespace kiln {
namespace {

class Printer {
 public:
  explicit Printer(const Graph& graph) {
    for (const TracedParameter& parameter : graph.parameters())
      names_[parameter.tensor.id()] = parameter.spec.name;
  }

  std::string line(const std::string& layer, std::string_view name, const std::string& attributes,
                   const Tensors& inputs, const Tensors& outputs) {
    std::string arguments = list(inputs);
    if (!attributes.empty()) arguments += "; " + attributes;
    return fmt::format("{:<28}{} = {}({})\n", layer + " ", list(outputs), name, arguments);
  }

 private:
  // A tensor shows its type where it first appears.
  std::string list(const Tensors& tensors) {
    std::vector<std::string> items;
    for (const Tensor tensor : tensors) {
      const auto [name, is_new] = names_.try_emplace(tensor.id(), fmt::format("%{}", tensor.id()));
      items.push_back(name->second);
      if (is_new)
        items.back() += fmt::format(":{}[{}]", name_of(tensor.dtype()), fmt::join(tensor.shape(), ","));
    }
    return fmt::format("{}", fmt::join(items, ", "));
  }

  std::map<int, std::string> names_;
};

}  // namespace

std::string to_string(const Graph& graph) {
  Printer printer(graph);
  std::string text;
  for (const LaunchNode& launch : graph.launches()) {
    const char* stream = launch.stream == Stream::comm   ? "comm stream"
                         : launch.stream == Stream::side ? "side stream"
                                                         : "";
    text += printer.line(launch.layer, launch.call.name(), stream, launch.inputs(), launch.outputs());
  }
  for (const OpNode& op : graph.ops())
    text += printer.line(op.layer(), op.name(), op.attributes(), op.inputs(), op.outputs());
  return text;
}

}  // namespace kiln
