// A small caller of cuDNN's backend API, which is linked both to the double and to the real library.
#pragma once

#include <cudnn.h>

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace kiln::standin {

using Described = std::shared_ptr<void>;
using Pair = std::array<int64_t, 2>;
/// N, C, H, W.
using Dims = std::array<int64_t, 4>;

/// A call that cuDNN has refused.
struct Refused {
  cudnnStatus_t status;
};

inline constexpr auto kForward = CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
inline constexpr auto kDataGradient = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
inline constexpr auto kWeightGradient = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;

/// The uids of x, w and y are 0, 1 and 2.
struct Problem {
  Dims x = {8, 64, 14, 12};
  Dims w = {32, 64, 3, 3};
  Dims y = {8, 32, 12, 10};
  cudnnBackendDescriptorType_t pass = kForward;
  Pair stride = {1, 1};
  Pair dilation = {1, 1};
  Pair pad_before = {0, 0};
  Pair pad_after = {0, 0};
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  cudnnDataType_t weight_type = type;
  bool channels_last = true;
  int64_t alignment = 16;
  float alpha = 1;
  float beta = 0;
  int compute_capability = 90;
};

struct Candidate {
  Described plan;
  int64_t workspace_bytes;
  bool tensor_cores;
  bool nondeterministic;
};

Described create(cudnnBackendDescriptorType_t type);

/// Each plan that can be built from what the heuristics propose, for a described device.
std::vector<Candidate> candidates(const Problem& problem);

cudnnStatus_t execute(cudnnHandle_t handle, const Candidate& candidate, std::array<void*, 3> data,
                      void* workspace);

}  // namespace kiln::standin
