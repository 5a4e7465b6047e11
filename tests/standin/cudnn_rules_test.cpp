// What cuDNN accepts and refuses. These tests run against the double and, with no device, against the
// real library, which keeps the double honest.
#include <gtest/gtest.h>

#include <algorithm>

#include "cudnn_client.h"

namespace kiln::standin {
namespace {

constexpr int kPlanned = CUDNN_STATUS_SUCCESS;
constexpr int kBadParam = CUDNN_STATUS_BAD_PARAM;
constexpr int kNotSupported = CUDNN_STATUS_NOT_SUPPORTED;

int verdict(const Problem& problem) {
  try {
    return candidates(problem).empty() ? kNotSupported : kPlanned;
  } catch (const Refused& refused) {
    return CUDNN_STATUS_CATEGORY(refused.status);
  }
}

TEST(CudnnRules, PlansEveryPassInEveryPrecision) {
  for (const auto pass : {kForward, kDataGradient, kWeightGradient}) {
    for (const auto type : {CUDNN_DATA_FLOAT, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16}) {
      EXPECT_EQ(verdict({.pass = pass, .type = type}), kPlanned);
    }
  }
}

TEST(CudnnRules, ChecksTheOutputShape) {
  EXPECT_EQ(verdict({.y = {8, 32, 13, 10}}), kBadParam);
  EXPECT_EQ(verdict({.y = {8, 32, 12, 9}}), kBadParam);
  EXPECT_EQ(verdict({.y = {4, 32, 12, 10}}), kBadParam);
  EXPECT_EQ(verdict({.y = {8, 64, 12, 10}}), kBadParam);
  EXPECT_EQ(verdict({.y = {8, 32, 6, 10}, .stride = {2, 1}}), kPlanned);
  EXPECT_EQ(verdict({.y = {8, 32, 12, 8}, .dilation = {1, 2}}), kPlanned);
  EXPECT_EQ(verdict({.y = {8, 32, 14, 10}, .pad_before = {1, 0}, .pad_after = {1, 0}}), kPlanned);
}

TEST(CudnnRules, InfersGroupsFromTheChannels) {
  EXPECT_EQ(verdict({.w = {32, 32, 3, 3}}), kPlanned);
  EXPECT_EQ(verdict({.w = {32, 48, 3, 3}}), kBadParam);
  EXPECT_EQ(verdict({.w = {32, 1, 3, 3}}), kBadParam);
}

TEST(CudnnRules, RefusesSenselessNumbers) {
  EXPECT_EQ(verdict({.x = {0, 64, 14, 12}, .y = {0, 32, 12, 10}}), kBadParam);
  EXPECT_EQ(verdict({.stride = {0, 1}}), kBadParam);
  EXPECT_EQ(verdict({.alignment = 0}), kBadParam);
  EXPECT_EQ(verdict({.alignment = 2}), kBadParam);
}

TEST(CudnnRules, HasNoEngineForMixedTypesOrForBf16BeforeAmpere) {
  EXPECT_EQ(verdict({.pass = kWeightGradient, .type = CUDNN_DATA_BFLOAT16, .weight_type = CUDNN_DATA_FLOAT}),
            kNotSupported);
  EXPECT_EQ(verdict({.type = CUDNN_DATA_BFLOAT16, .compute_capability = 75}), kNotSupported);
  EXPECT_EQ(verdict({.type = CUDNN_DATA_HALF, .compute_capability = 75}), kPlanned);
}

TEST(CudnnRules, PrefersTensorCoresIfTheDataIsAligned) {
  const auto aligned = candidates({});
  EXPECT_TRUE(aligned.at(0).tensor_cores);
  EXPECT_FALSE(std::ranges::all_of(aligned, &Candidate::tensor_cores));
  EXPECT_FALSE(candidates({.type = CUDNN_DATA_BFLOAT16, .alignment = 8}).at(0).tensor_cores);
}

TEST(CudnnRules, ChecksHowADescriptorIsUsed) {
  const Described tensor = create(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  const Described graph = create(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  const Described operation = create(kForward);
  const auto set = [](const Described& descriptor, auto name, auto tag, auto value) {
    return CUDNN_STATUS_CATEGORY(cudnnBackendSetAttribute(descriptor.get(), name, tag, 1, &value));
  };
  EXPECT_EQ(set(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, int64_t{1}), CUDNN_STATUS_SUCCESS);
  EXPECT_EQ(set(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT32, 1), kBadParam);
  EXPECT_EQ(set(tensor, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{2}), kBadParam);
  EXPECT_EQ(set(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operation.get()),
            kBadParam);
  EXPECT_EQ(CUDNN_STATUS_CATEGORY(cudnnBackendFinalize(tensor.get())), kBadParam);
}

}  // namespace
}  // namespace kiln::standin
