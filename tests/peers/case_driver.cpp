// For test_algebra.py. Prints, as JSON, each op case that is named or that tries an activation: its
// inputs, the weights of its result, and that result and the gradients from the CPU and from the oracle.
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "harness/cases.h"
#include "step/devices.h"

namespace kiln::harness {
namespace {

nlohmann::json report(const std::set<std::string>& wanted) {
  Cluster alone;
  const std::unique_ptr<Device> device = open_device("cpu", device_options(), alone);
  nlohmann::json found;
  for (const OpCase& op : all_cases().ops) {
    if (!wanted.contains(op.name) && !op.name.starts_with("act_chain_")) continue;
    // These are coarse enough to tie.
    const std::vector<Values> inputs = case_inputs(op, DType::bf16);
    nlohmann::json& entry = found[op.name];
    for (size_t i = 0; i < inputs.size(); ++i)
      entry["inputs"].push_back({{"shape", op.inputs[i].shape}, {"values", inputs[i]}});
    entry["oracle"] = run_oracle(op, inputs, DType::fp32);
    entry["kiln"] = run_kiln(op, inputs, DType::fp32, *device, {});
    entry["weights"] = case_weights(static_cast<int64_t>(entry["kiln"][0].size()), DType::fp32);
  }
  return found;
}

}  // namespace
}  // namespace kiln::harness

int main(int argc, char** argv) {
  try {
    std::cout << kiln::harness::report({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
