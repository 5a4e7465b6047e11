#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "cudnn_client.h"
#include "fixture.h"

namespace kiln::standin {
namespace {

/// A 2 x 3 image under a 2 x 2 filter, small enough to work out on paper.
constexpr Problem kSmall = {.x = {1, 1, 2, 3}, .w = {1, 1, 2, 2}, .y = {1, 1, 1, 2}};
const Floats kImage = {1, 2, 3, 4, 5, 6};
const Floats kFilter = {1, 2, 3, 4};

Problem small(const std::function<void(Problem&)>& change) {
  Problem problem = kSmall;
  change(problem);
  return problem;
}

size_t count(const Dims& dims) { return dims[0] * dims[1] * dims[2] * dims[3]; }

class Cudnn : public Fresh {
 protected:
  Cudnn() { ok(cudnnCreate(&handle_)); }

  /// An empty operand starts poisoned.
  template <class T = float>
  Floats run(const Problem& problem, const Candidate& engine, const std::array<Floats, 3>& operands) {
    const std::array counts = {count(problem.x), count(problem.w), count(problem.y)};
    std::array<void*, 3> data{};
    for (size_t i = 0; i < data.size(); ++i) {
      data[i] = operands[i].empty() ? on_device<T>(counts[i])
                                    : upload(std::vector<T>(operands[i].begin(), operands[i].end()));
    }
    ok(execute(handle_, engine, data, on_device<char>(engine.workspace_bytes)));
    const size_t output = problem.pass == kDataGradient ? 0 : problem.pass == kWeightGradient ? 1 : 2;
    const std::vector<T> result = download(static_cast<T*>(data[output]), counts[output]);
    return {result.begin(), result.end()};
  }

  template <class T = float>
  Floats run(const Problem& problem, const std::array<Floats, 3>& operands = {kImage, kFilter}) {
    return run<T>(problem, candidates(problem).at(0), operands);
  }

  cudnnHandle_t handle_ = nullptr;
};

TEST_F(Cudnn, ComputesTheThreePasses) {
  EXPECT_EQ(run(kSmall), (Floats{37, 47}));
  EXPECT_EQ(run(small([](Problem& p) { p.pass = kDataGradient; }), {Floats{}, kFilter, {1, 10}}),
            (Floats{1, 12, 20, 3, 34, 40}));
  EXPECT_EQ(run(small([](Problem& p) { p.pass = kWeightGradient; }), {kImage, {}, {1, 10}}),
            (Floats{21, 32, 54, 65}));
}

TEST_F(Cudnn, FollowsTheWindow) {
  EXPECT_EQ(run(small([](Problem& p) { p.mode = CUDNN_CONVOLUTION; })), (Floats{23, 33}));
  EXPECT_EQ(run({.x = kSmall.x, .w = kSmall.w, .y = {1, 1, 1, 1}, .dilation = {1, 2}}), (Floats{43}));
  EXPECT_EQ(run({.x = kSmall.x,
                 .w = kSmall.w,
                 .y = {1, 1, 2, 2},
                 .stride = {1, 2},
                 .pad_before = {1, 0},
                 .pad_after = {0, 1}}),
            (Floats{11, 9, 37, 21}));
}

TEST_F(Cudnn, FollowsStridesAndGroups) {
  Problem problem = {.x = {1, 4, 1, 2}, .w = {2, 2, 1, 1}, .y = {1, 2, 1, 2}};
  const std::array<Floats, 3> operands = {Floats{1, 2, 3, 4, 5, 6, 7, 8}, Floats{1, 10, 2, 20}};
  EXPECT_EQ(run(problem, operands), (Floats{21, 86, 65, 174}));
  problem.channels_last = false;
  EXPECT_EQ(run(problem, operands), (Floats{31, 42, 150, 172}));
}

// A convolution is linear in x and in w, so <y, dy> = <dx, x> = <dw, w>. Small integers keep it exact.
TEST_F(Cudnn, TheGradientsAreTheForwardPassTransposed) {
  Problem problem = {.x = {2, 6, 7, 9},
                     .w = {4, 3, 3, 2},
                     .y = {2, 4, 4, 8},
                     .stride = {2, 1},
                     .dilation = {1, 2},
                     .pad_before = {1, 0},
                     .pad_after = {1, 1}};
  unsigned state = 1;
  std::array operands = {Floats(count(problem.x)), Floats(count(problem.w)), Floats(count(problem.y))};
  for (Floats& values : operands) {
    std::ranges::generate(values, [&] { return static_cast<float>((state = state * 75 % 65537) % 7) - 3; });
  }
  const auto product = [&](cudnnBackendDescriptorType_t pass, const Floats& other) {
    problem.pass = pass;
    return std::inner_product(other.begin(), other.end(), run(problem, operands).begin(), 0.0);
  };
  const double expected = product(kForward, operands[2]);
  EXPECT_NE(expected, 0);
  EXPECT_EQ(product(kDataGradient, operands[0]), expected);
  EXPECT_EQ(product(kWeightGradient, operands[1]), expected);
}

TEST_F(Cudnn, ScalesAndAccumulates) {
  const Problem problem = {.x = kSmall.x, .w = kSmall.w, .y = kSmall.y, .alpha = 2, .beta = -1};
  EXPECT_EQ(run(problem, {kImage, kFilter, {4, 90}}), (Floats{70, 4}));
  EXPECT_TRUE(std::isnan(run(problem)[0]));
}

TEST_F(Cudnn, RoundsAsTheTypeAndTheEngineDo) {
  const std::array<Floats, 3> operands = {Floats{256, 1, 60000, 0, 0, 0}, Floats{1, 3, 0, 0}};
  EXPECT_EQ(run<__half>(small([](Problem& p) { p.type = p.weight_type = CUDNN_DATA_HALF; }), operands),
            (Floats{259, INFINITY}));
  EXPECT_EQ(
      run<__nv_bfloat16>(small([](Problem& p) { p.type = p.weight_type = CUDNN_DATA_BFLOAT16; }), operands),
      (Floats{260, 180224}));
  for (const Candidate& engine : candidates(kSmall)) {
    EXPECT_EQ(run(kSmall, engine, {Floats{4097, 0, 0, 0, 0, 0}, kFilter})[0],
              engine.tensor_cores ? 4096 : 4097);
  }
}

TEST_F(Cudnn, OnlyANondeterministicEngineVaries) {
  const Problem problem = {.x = {1, 1, 1, 4}, .w = {1, 1, 1, 1}, .y = {1, 1, 1, 4}, .pass = kWeightGradient};
  const auto engines = candidates(problem);
  ASSERT_TRUE(std::ranges::any_of(engines, &Candidate::nondeterministic));
  for (const Candidate& engine : engines) {
    std::set<Floats> results;
    for (int i = 0; i < 10; ++i)
      results.insert(run(problem, engine, {Floats{1e9, 1, -1e9, 1}, {}, Floats(4, 1)}));
    EXPECT_EQ(results.size() > 1, engine.nondeterministic);
  }
}

TEST_F(Cudnn, EnginesTakeDifferentSimulatedTimes) {
  std::vector<float> times;
  for (const Candidate& engine : candidates(kSmall)) {
    cudaEvent_t start = record(nullptr);
    ok(execute(handle_, engine, {on_device(6), on_device(4), on_device(2)}, on_device(100)));
    cudaEvent_t end = record(nullptr);
    EXPECT_EQ(cudaEventElapsedTime(&times.emplace_back(), start, end), cudaErrorNotReady);
    ok(cudaEventSynchronize(end));
    ok(cudaEventElapsedTime(&times.back(), start, end));
  }
  EXPECT_LT(std::ranges::min(times), times.at(0));
}

TEST_F(Cudnn, ChecksItsBuffersAndScribblesOnTheWorkspace) {
  const Candidate engine = candidates(kSmall).at(0);
  float* x = on_device(8);
  float* w = on_device(4);
  float* y = on_device(2);
  float* workspace = upload(Floats(100));
  EXPECT_EQ(execute(handle_, engine, {x + 1, w, y}, workspace), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
  EXPECT_EQ(execute(handle_, engine, {x, w, x + 4}, workspace), CUDNN_STATUS_BAD_PARAM);
  EXPECT_TRUE(reported("y overlaps x"));
  EXPECT_NE(execute(handle_, engine, {x + 4, w, y}, workspace), CUDNN_STATUS_SUCCESS);
  EXPECT_TRUE(reported("x (24 bytes) is out of bounds"));
  EXPECT_NE(execute(handle_, engine, {x, w, y}, workspace + 96), CUDNN_STATUS_SUCCESS);
  EXPECT_TRUE(reported("the workspace (139 bytes) is out of bounds"));
  ok(execute(handle_, engine, {x, w, y}, workspace));
  EXPECT_TRUE(std::isnan(download(workspace, 1)[0]));
}

TEST_F(Cudnn, ASwappedStrideGivesOtherNumbers) {
  plant({.swap_strides = 1});
  EXPECT_EQ(run(kSmall), (Floats{29, 49}));
  EXPECT_EQ(run(kSmall), (Floats{37, 47}));
}

TEST_F(Cudnn, APlantedInfinityStrikesOneReplay) {
  const Candidate engine = candidates(small([](Problem& p) { p.pass = kWeightGradient; })).at(0);
  cudaStream_t stream = new_stream();
  ok(cudnnSetStream(handle_, stream));
  float* gradient = on_device(4);
  float* workspace = on_device(100);
  const std::array<void*, 3> data = {upload(kImage), gradient, upload({1, 10})};
  cudaGraphExec_t graph = capture(stream, [&] { ok(execute(handle_, engine, data, workspace)); });

  plant({.infinite_forward = kAlways, .infinite_weight_gradient = 2});
  for (const float expected : {21.0f, INFINITY, 21.0f}) {
    ok(cudaGraphLaunch(graph, stream));
    EXPECT_EQ(download(gradient, 1)[0], expected);
  }
  EXPECT_EQ(run(kSmall), (Floats{INFINITY, 47}));
}

}  // namespace
}  // namespace kiln::standin
