#include "standin/cudnn_plan_text.h"

#include <span>
#include <sstream>

namespace kiln::standin {
namespace {

// Visits the plain data of a plan in a fixed order. `bytes` may read them or write them.
void walk(ExecutionPlan& plan, const auto& bytes) {
  const auto plain = [&](auto& value) { bytes(std::span(reinterpret_cast<uint8_t*>(&value), sizeof value)); };
  const auto each = [&](auto& items, const auto& visit) {
    size_t count = items.size();
    plain(count);
    items.resize(count);
    for (auto& item : items) visit(item);
  };
  const auto stage = [&](Stage& one) {
    plain(one.kind);
    each(one.inputs, plain);
    each(one.outputs, plain);
  };
  plain(plan.engine);
  plain(plan.operation.convolution);
  plain(plan.operation.tensors);
  plain(plan.operation.compute_type);
  each(plan.operation.before, stage);
  each(plan.operation.after, stage);
}

}  // namespace

std::vector<char> text_of_plan(const ExecutionPlan& plan) {
  ExecutionPlan copy = plan;
  std::string text;
  walk(copy, [&](std::span<uint8_t> bytes) {
    for (const uint8_t byte : bytes) text += std::to_string(byte) + ' ';
  });
  return {text.c_str(), text.c_str() + text.size() + 1};
}

ExecutionPlan plan_from_text(const std::vector<char>& text) {
  expect(text.back() == '\0', CUDNN_STATUS_BAD_PARAM, "the plan's text lacks its null");
  std::istringstream stream(text.data());
  ExecutionPlan plan{};
  walk(plan, [&](std::span<uint8_t> bytes) {
    for (uint8_t& byte : bytes) {
      int value = 0;
      expect(static_cast<bool>(stream >> value), CUDNN_STATUS_BAD_PARAM, "the plan's text is cut short");
      byte = value;
    }
  });
  return plan;
}

}  // namespace kiln::standin
