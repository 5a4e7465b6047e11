#include <cublas_v2.h>

#include <cmath>

#include "fixture.h"

namespace kiln::standin {
namespace {

/// A row-major linear layer, y[2, 4] = x[2, 3] * transpose(w[4, 3]), in cuBLAS's terms.
struct Linear {
  cublasOperation_t op_w = CUBLAS_OP_T;
  int ldw = 3;
  int ldy = 4;
  float alpha = 1;
  float beta = 0;
  cudaDataType input_type = CUDA_R_32F;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  int batch = 1;  ///< Of x and y. All share w.
  int y_stride = 8;
};

class Cublas : public Fresh {
 protected:
  Cublas() { ok(cublasCreate(&handle_)); }

  cublasStatus_t run(const Linear& call) {
    return cublasGemmStridedBatchedEx(handle_, call.op_w, CUBLAS_OP_N, 4, 2, 3, &call.alpha, w_,
                                      call.input_type, call.ldw, 0, x_, call.input_type, 3, 6, &call.beta, y_,
                                      CUDA_R_32F, call.ldy, call.y_stride, call.batch, call.compute,
                                      CUBLAS_GEMM_DEFAULT);
  }

  Floats result(const Linear& call) {
    ok(run(call));
    return download(y_, 8);
  }

  const Floats weights_ = {1, 0, 0, 0, 1, 0, 1, 1, 1, 2, 0, -1};
  const Floats expected_ = {1, 2, 6, -1, 4, 5, 15, 2};
  cublasHandle_t handle_ = nullptr;
  void* x_ = upload({1, 2, 3, 4, 5, 6});
  void* w_ = upload(weights_);
  float* y_ = on_device(8);
};

TEST_F(Cublas, MultipliesScalesAndAccumulates) {
  EXPECT_EQ(result({}), expected_);
  EXPECT_EQ(result({.alpha = 3, .beta = -1}), (Floats{2, 4, 12, -2, 8, 10, 30, 4}));
}

TEST_F(Cublas, AccumulatingIntoFreshMemoryGivesNaN) { EXPECT_TRUE(std::isnan(result({.beta = 1})[0])); }

TEST_F(Cublas, FollowsLeadingDimensions) {
  y_ = upload(Floats(9, 7));
  ok(run({.ldy = 5}));
  EXPECT_EQ(download(y_, 9), (Floats{1, 2, 6, -1, 7, 4, 5, 15, 2}));
}

TEST_F(Cublas, StepsThroughABatchWhoseResultsLieApart) {
  x_ = upload({1, 2, 3, 4, 5, 6, 0, 0, 1, 1, 0, 0});
  y_ = upload(Floats(17, 7));
  ok(run({.batch = 2, .y_stride = 9}));
  EXPECT_EQ(download(y_, 17), (Floats{1, 2, 6, -1, 4, 5, 15, 2, 7, 0, 0, 1, -1, 1, 0, 1, 2}));
  EXPECT_EQ(run({.batch = 2, .y_stride = 7}), CUBLAS_STATUS_INVALID_VALUE);
}

TEST_F(Cublas, AWrongTransposeIsRefusedOrGivesOtherNumbers) {
  EXPECT_EQ(run({.op_w = CUBLAS_OP_N}), CUBLAS_STATUS_INVALID_VALUE);
  const Floats misread = {6, 6, 2, -1, 15, 12, 5, -1};
  EXPECT_EQ(result({.op_w = CUBLAS_OP_N, .ldw = 4}), misread);
  plant({.flip_transpose = 2});
  EXPECT_EQ(result({}), expected_);
  EXPECT_EQ(result({}), misread);
}

TEST_F(Cublas, Widens16BitInputs) {
  x_ = upload(std::vector<__nv_bfloat16>{1, 2, 3, 4, 5, 6});
  w_ = upload(std::vector<__nv_bfloat16>(weights_.begin(), weights_.end()));
  EXPECT_EQ(result({.input_type = CUDA_R_16BF}), expected_);
  EXPECT_EQ(run({.input_type = CUDA_R_32F}), CUBLAS_STATUS_EXECUTION_FAILED);
  EXPECT_TRUE(reported("A (48 bytes) is out of bounds"));
}

TEST_F(Cublas, RoundsToTf32OnlyWhenAsked) {
  x_ = upload({4097, 0, 0, 0, 0, 0});
  EXPECT_EQ(result({})[0], 4097);
  EXPECT_EQ(result({.compute = CUBLAS_COMPUTE_32F_FAST_TF32})[0], 4096);
}

TEST_F(Cublas, ScribblesOnItsWorkspaceUntilTheStreamIsSet) {
  float* workspace = upload({1});
  ok(cublasSetWorkspace(handle_, workspace, sizeof(float)));
  ok(cublasSetStream(handle_, nullptr));
  ok(run({}));
  EXPECT_EQ(download(workspace, 1)[0], 1);
  ok(cublasSetWorkspace(handle_, workspace, sizeof(float)));
  ok(run({}));
  EXPECT_TRUE(std::isnan(download(workspace, 1)[0]));
}

}  // namespace
}  // namespace kiln::standin
