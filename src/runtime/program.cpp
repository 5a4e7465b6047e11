#include "runtime/program.h"

#include <algorithm>

namespace kiln {

size_t Program::extent(Region region) const {
  size_t end = 0;
  const auto cover = [&](const Span& span) {
    if (span.region == region) end = std::max(end, span.end());
  };
  for (const std::vector<Step>* list : {&setup, &steps}) {
    for (const Step& step : *list) {
      for (const Step::Operand& operand : step.operands) cover(operand.span);
    }
  }
  std::ranges::for_each(inputs, cover);
  std::ranges::for_each(outputs, cover);
  return align_up(end);
}

size_t Program::bytes_moved() const {
  size_t total = 0;
  for (const Step& step : steps) total += step.bytes();
  return total;
}

}  // namespace kiln
