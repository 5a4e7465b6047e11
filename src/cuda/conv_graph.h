// Describing a convolution, and whatever is fused with it, to cuDNN.
#pragma once

#include "cuda/descriptor.h"
#include "kernels/fused_convolution.h"

namespace kiln::cuda {

/// `handle` is null when there is no device.
Descriptor operation_graph(const kernels::ConvProblem& problem, cudnnHandle_t handle);

/// The addresses of a call's operands, under the identifiers that its graph gives them.
Descriptor variant_pack(const kernels::FusedConvolution& call, void* workspace);

}  // namespace kiln::cuda
