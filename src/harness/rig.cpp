#include "harness/rig.h"

#include <algorithm>

#include "base/check.h"
#include "base/console.h"
#include "kernels/library.h"

namespace kiln::harness {

Rig::Rig(Device& device, Program program) : device_(device), program_(std::move(program)) {
  const auto provide = [&](const Span& span) {
    if (regions_.contains(span.region)) return;
    const size_t bytes = program_.extent(span.region);
    require(bytes <= device.free_bytes(),
            "a buffer of {} does not fit on the {} device; use smaller shapes or batches",
            console::format_bytes(static_cast<double>(bytes)), device.kind());
    const Buffer& buffer = regions_[span.region] = device.allocate(bytes, Memory::device);
    const bool holds_results = span.region == Region::arena || span.region == Region::outputs;
    const uint8_t byte = holds_results ? 0xFF : 0;
    device.prepare(KernelCall(kernels::Fill{.bytes = bytes, .byte = byte, .data = buffer.get()}),
                   Stream::compute)();
  };
  std::ranges::for_each(program_.inputs, provide);
  for (const auto* instructions : {&program_.setup, &program_.instructions}) {
    for (const Instruction& instruction : *instructions) {
      for (const Instruction::Operand& operand : instruction.operands) provide(operand.span);
    }
  }
  device.synchronize();
  if (regions_.contains(Region::constants)) {
    device.copy_now(regions_.at(Region::constants).get(), program_.constants.data(),
                    std::min(program_.constants.size(), program_.extent(Region::constants)));
  }
}

Launch Rig::prepare(const Instruction& instruction) const {
  KernelCall call = instruction.call;
  for (const Instruction::Operand& operand : instruction.operands)
    call.bind(operand.field, address(operand.span));
  return device_.intercepted(instruction, device_.prepare(call, instruction.stream));
}

const std::vector<Launch>& Rig::launches() {
  for (size_t i = launches_.size(); i < program_.instructions.size(); ++i)
    launches_.push_back(prepare(program_.instructions[i]));
  return launches_;
}

void Rig::run(std::string_view layer) {
  launches();
  for (const Instruction& instruction : program_.setup) prepare(instruction)();
  for (size_t i = 0; i < launches_.size(); ++i) {
    const Instruction& instruction = program_.instructions[i];
    if (!layer.empty() && instruction.layer != layer) continue;
    for (const Stream other : instruction.waits) device_.order(other, instruction.stream);
    launches_[i]();
  }
  device_.synchronize();
}

}  // namespace kiln::harness
