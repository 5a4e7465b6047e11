#include <thread>

#include "emulator/launch.h"
#include "fixture.h"
#include "samples.h"

namespace kiln::standin {
namespace {

using emulator::launch;
using samples::add;

class Capturing : public Fresh {
 protected:
  /// Captures `calls`, and returns what ending the capture says.
  cudaError_t outcome(const std::function<void()>& calls,
                      cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal) {
    cudaGraph_t graph = nullptr;
    ok(cudaStreamBeginCapture(main_, mode));
    launch(add, 1, 1, main_, value_, 1, value_);
    calls();
    return cudaStreamEndCapture(main_, &graph);
  }

  cudaStream_t main_ = new_stream();
  cudaStream_t side_ = new_stream();
  float* value_ = upload({0});
};

TEST_F(Capturing, ReplaysFrozenArgumentsOnLiveMemory) {
  float amount = 1;
  cudaGraphExec_t graph = capture(main_, [&] { launch(add, 1, 1, main_, value_, amount, value_); });
  EXPECT_EQ(download(value_, 1)[0], 0);
  amount = 100;
  for (int i = 0; i < 3; ++i) ok(cudaGraphLaunch(graph, main_));
  EXPECT_EQ(download(value_, 1)[0], 3);
  EXPECT_EQ(counters().kernel_launches, 1);
  EXPECT_EQ(counters().graph_launches, 3);
}

TEST_F(Capturing, BranchesReplayInAnyOrderThatTheEdgesAllow) {
  const auto wrong = [](bool side_waits_for_the_sum) {
    return wrong_runs([&] {
      cudaStream_t main = new_stream();
      cudaStream_t side = new_stream();
      float* values = upload({0, 0});
      cudaGraphExec_t graph = capture(main, [&] {
        ok(cudaStreamWaitEvent(side, record(main)));
        launch(add, 1, 1, main, values, 1, values);
        if (side_waits_for_the_sum) ok(cudaStreamWaitEvent(side, record(main)));
        launch(add, 1, 1, side, values, 1, values + 1);
        ok(cudaStreamWaitEvent(main, record(side)));
      });
      ok(cudaGraphLaunch(graph, main));
      launch(add, 1, 1, main, values + 1, 1, values + 1);
      return download(values, 2) == Floats{1, 3};
    });
  };
  EXPECT_EQ(wrong(true), 0);
  EXPECT_GT(wrong(false), kSeeds / 4);
}

TEST_F(Capturing, IsSpoiledByWhatAGraphCannotHold) {
  cudaEvent_t earlier = record(side_);
  void* memory = nullptr;
  float pageable = 0;
  const std::vector<std::pair<cudaError_t, std::function<cudaError_t()>>> mistakes = {
      {cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamSynchronize(main_); }},
      {cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamSynchronize(side_); }},
      {cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamQuery(main_); }},
      {cudaErrorStreamCaptureUnsupported, [&] { return cudaDeviceSynchronize(); }},
      {cudaErrorStreamCaptureUnsupported, [&] { return cudaMalloc(&memory, 4); }},
      {cudaErrorStreamCaptureUnsupported, [&] { return cudaFree(value_); }},
      {cudaErrorStreamCaptureUnsupported,
       [&] { return cudaMemcpyAsync(value_, &pageable, 4, cudaMemcpyDefault, main_); }},
      {cudaErrorCapturedEvent, [&] { return cudaEventSynchronize(record(main_)); }},
      {cudaErrorStreamCaptureIsolation, [&] { return cudaStreamWaitEvent(main_, earlier); }},
      {cudaErrorStreamCaptureImplicit, [&] { return cudaStreamWaitEvent(nullptr, record(main_)); }}};
  for (const auto& mistake : mistakes) {
    EXPECT_EQ(outcome([&] { EXPECT_EQ(mistake.second(), mistake.first); }),
              cudaErrorStreamCaptureInvalidated);
  }
  EXPECT_EQ(violations().size(), mistakes.size());
  EXPECT_EQ(outcome([] {}), cudaSuccess);
}

TEST_F(Capturing, AForkedStreamMustBeJoined) {
  const auto fork = [&] {
    ok(cudaStreamWaitEvent(side_, record(main_)));
    launch(add, 1, 1, side_, value_, 1, value_);
  };
  EXPECT_EQ(outcome(fork), cudaErrorStreamCaptureUnjoined);
  EXPECT_EQ(outcome([&] {
              fork();
              ok(cudaStreamWaitEvent(main_, record(side_)));
            }),
            cudaSuccess);
}

TEST_F(Capturing, OnlyTheGlobalModeBindsOtherThreads) {
  const auto allocate_elsewhere = [] {
    void* memory = nullptr;
    std::thread([&] { cudaHostAlloc(&memory, 4, cudaHostAllocDefault); }).join();
  };
  EXPECT_EQ(outcome(allocate_elsewhere, cudaStreamCaptureModeThreadLocal), cudaSuccess);
  EXPECT_EQ(outcome(allocate_elsewhere, cudaStreamCaptureModeGlobal), cudaErrorStreamCaptureInvalidated);
}

TEST_F(Capturing, ACapturedEventMeansNothingAfterwards) {
  cudaEvent_t event = nullptr;
  ok(outcome([&] { event = record(main_); }));
  EXPECT_EQ(cudaStreamWaitEvent(side_, event), cudaErrorCapturedEvent);
  ok(cudaEventRecord(event, main_));
  EXPECT_EQ(cudaStreamWaitEvent(side_, event), cudaSuccess);
}

TEST_F(Capturing, AGraphFaultsOnMemoryThatHasSinceBeenFreed) {
  cudaGraphExec_t graph = capture(main_, [&] { ok(cudaMemsetAsync(value_, 0, sizeof(float), main_)); });
  ok(cudaFree(value_));
  ok(cudaGraphLaunch(graph, main_));
  EXPECT_EQ(cudaStreamSynchronize(main_), cudaErrorIllegalAddress);
  EXPECT_TRUE(reported("a freed 4-byte device allocation"));
}

}  // namespace
}  // namespace kiln::standin
