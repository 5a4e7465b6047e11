#include "runtime/program.h"

#include <algorithm>

namespace kiln {

size_t Program::extent(Region region) const {
  size_t end = 0;
  const auto cover = [&](const Span& span) {
    if (span.region == region) end = std::max(end, span.end());
  };
  for (const std::vector<Instruction>* list : {&setup, &instructions}) {
    for (const Instruction& instruction : *list) {
      for (const Instruction::Operand& operand : instruction.operands) cover(operand.span);
    }
  }
  std::ranges::for_each(inputs, cover);
  std::ranges::for_each(outputs, cover);
  return align_up(end);
}

size_t Program::bytes_moved() const {
  size_t total = 0;
  for (const Instruction& instruction : instructions) total += instruction.bytes();
  return total;
}

}  // namespace kiln
