// The work that the CPU back end leaves to oneDNN.
#pragma once

#include <string>

#include "cpu/memory.h"
#include "kernels/library.h"

namespace kiln::cpu {

/// The type in which tensors of type `storage` are convolved.
DType compute_type(DType storage);

Launch prepare_library_convolution(const kernels::Convolution& call, Workspace& workspace);
Launch prepare_matmul(const kernels::MatMul& call, Workspace& workspace);
/// A matrix times its own transpose takes little over half of what the call counts.
double flops_done(const kernels::MatMul& call);

std::string onednn_version();

}  // namespace kiln::cpu
