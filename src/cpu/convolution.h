#pragma once

#include "cpu/memory.h"
#include "kernels/library.h"

namespace kiln::cpu {

/// By one of kiln's methods or by oneDNN. The shape decides, never a timing, so that runs repeat bit for bit.
Launch prepare_convolution(const kernels::Convolution& call, Workspace& workspace);

/// Winograd's method does fewer than the call counts.
double flops_done(const kernels::Convolution& call);

}  // namespace kiln::cpu
