// Convolutions and matrix products: the only work that the CPU back end leaves to oneDNN.
#pragma once

#include <string>

#include "cpu/memory.h"
#include "kernels/library.h"

namespace kiln::cpu {

Launch prepare_convolution(const kernels::Convolution& call, Workspace& workspace);
Launch prepare_matmul(const kernels::MatMul& call, Workspace& workspace);
std::string onednn_version();

}  // namespace kiln::cpu
