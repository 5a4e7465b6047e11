#pragma once

#include "runtime/program.h"

namespace kiln::lab {

/// What some launches have to do.
struct Work {
  // Bytes.
  double read = 0;
  double written = 0;
  double updated = 0;     ///< Read, and written in place.
  double flops = 0;       ///< As for a direct convolution or product.
  double done_flops = 0;  ///< By the device's own method.

  static Work of(const Instruction& instruction, const Device& device) {
    Work work{.flops = instruction.call.flops(), .done_flops = device.flops_done(instruction.call)};
    for (const Instruction::Operand& operand : instruction.operands) {
      double& kind = operand.access == Access::read    ? work.read
                     : operand.access == Access::write ? work.written
                                                       : work.updated;
      kind += static_cast<double>(operand.span.bytes);
    }
    return work;
  }

  double bytes() const { return read + written + 2 * updated; }

  Work& operator+=(const Work& more) {
    return *this = {read + more.read, written + more.written, updated + more.updated, flops + more.flops,
                    done_flops + more.done_flops};
  }
};

}  // namespace kiln::lab
