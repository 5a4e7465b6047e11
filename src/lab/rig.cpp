#include "lab/rig.h"

#include <algorithm>

#include "base/check.h"
#include "base/console.h"
#include "kernels/library.h"

namespace kiln::lab {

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
  for (const Instruction& instruction : program_.instructions) {
    for (const Instruction::Operand& operand : instruction.operands) provide(operand.span);
  }
  if (regions_.contains(Region::constants)) {
    device.copy_now(regions_.at(Region::constants).get(), program_.constants.data(),
                    std::min(program_.constants.size(), program_.extent(Region::constants)));
  }
}

const std::vector<Launch>& Rig::launches() {
  for (size_t i = launches_.size(); i < program_.instructions.size(); ++i) {
    const Instruction& instruction = program_.instructions[i];
    KernelCall call = instruction.call;
    for (const Instruction::Operand& operand : instruction.operands)
      call.bind(operand.field, address(operand.span));
    launches_.push_back(device_.intercepted(instruction, device_.prepare(call, Stream::compute)));
  }
  return launches_;
}

void Rig::run(std::string_view layer) {
  for (size_t i = 0; i < launches().size(); ++i) {
    if (layer.empty() || program_.instructions[i].layer == layer) launches_[i]();
  }
  device_.synchronize();
}

}  // namespace kiln::lab
