// Convolutions and matrix products for test_geometry.py. A request comes as JSON, and so does the answer.
//
//   geometry_driver oracle   The float64 oracle's result for `a` and `b`, and the gradients of its sum
//   weighted
//                            by `weights`. With a `geometry` it is a convolution, and otherwise a product.
//   geometry_driver layer    Loads the file `in` into a Conv on `device`, gives its result for `x`, takes a
//   step
//                            of plain SGD at a rate of 1 on the cross-entropy of its pooled result, and saves
//                            `out`.
#include <iostream>
#include <nlohmann/json.hpp>

#include "harness/trial.h"
#include "kiln/session.h"

namespace kiln::harness {
namespace {

using nlohmann::json;

PerAxis pair_of(const json& list) { return {list.at(0), list.at(1)}; }

ConvGeometry geometry_of(const json& given) {
  const json& sides = given.at("padding");
  return {.stride = pair_of(given.at("stride")),
          .padding = {sides.at(0), sides.at(1), sides.at(2), sides.at(3)},
          .groups = given.at("groups"),
          .dilation = pair_of(given.at("dilation"))};
}

json ask_oracle(const json& request) {
  const reference::Tape tape(true);
  const auto array = [&](const char* name) {
    return variables(request.at(name).at("shape"), request.at(name).at("values"));
  };
  const reference::Array a = array("a");
  const reference::Array b = array("b");
  const reference::Array y =
      request.contains("geometry") ? conv2d(a, b, geometry_of(request.at("geometry"))) : matmul(a, b);
  reference::Real sum;
  for (size_t i = 0; i < y.values.size(); ++i) sum += y.values[i] * request.at("weights").at(i).get<double>();
  const std::vector<double> gradients = tape.gradients(sum);
  return {{"shape", y.shape},
          {"y", values_of(y.values)},
          {"a", gradient_of(a, gradients)},
          {"b", gradient_of(b, gradients)}};
}

json step_layer(const json& request) {
  using Tensors = std::vector<Tensor>;
  const ConvGeometry geometry = geometry_of(request.at("geometry"));
  const Conv conv{.channels = request.at("channels"),
                  .kernel = pair_of(request.at("kernel")),
                  .stride = geometry.stride,
                  .padding = geometry.padding,
                  .bias = true,
                  .groups = geometry.groups,
                  .dilation = geometry.dilation};
  const auto forward = [&](const Scope& s, const Tensors& in) { return Tensors{conv(s / "conv", in[0])}; };
  const auto loss = [&](const Scope& s, const Tensors& in) {
    return Loss{cross_entropy(global_avg_pool(forward(s, in)[0]), in[1]).loss};
  };
  const std::vector<float> x = request.at("x").at("values");
  const Shape shape = request.at("x").at("shape");
  const std::vector<ClassTarget> labels(shape.at(0), ClassTarget{0});
  const HostBatch batch{{x, shape}, {labels}};

  Session session(
      loss, batch,
      {.device = request.at("device"), .precision = DType::fp32, .threads = 1, .optimizer = "momentum"});
  session.load(request.at("in").get<std::string>());
  const json y = session.evaluator(forward)(batch)[0];
  session.step(batch, 1);
  session.save(request.at("out").get<std::string>());
  return {{"y", y}};
}

}  // namespace
}  // namespace kiln::harness

int main(int argc, char** argv) {
  try {
    kiln::require(argc == 2, "usage: geometry_driver oracle|layer < REQUEST.json");
    const nlohmann::json request = nlohmann::json::parse(std::cin);
    const bool oracle = argv[1] == std::string_view("oracle");
    std::cout << (oracle ? kiln::harness::ask_oracle(request) : kiln::harness::step_layer(request));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
