#include <cmath>
#include <cstdlib>

#include "emulator/launch.h"
#include "fixture.h"
#include "samples.h"
#include "support/support.h"

namespace kiln::standin {
namespace {

using emulator::launch;
using samples::add;
using Runtime = Fresh;

/// A long chain on one stream, whose result another stream reads.
bool consumer_sees_the_result(const Faults& faults) {
  plant(faults);
  cudaStream_t producer = new_stream();
  cudaStream_t consumer = new_stream();
  float* value = upload({0});
  float* result = on_device(1);
  for (int i = 0; i < 20; ++i) launch(add, 1, 1, producer, value, 1, value);
  ok(cudaStreamWaitEvent(consumer, record(producer)));
  launch(add, 1, 1, consumer, value, 0, result);
  ok(cudaStreamWaitEvent(producer, record(consumer)));
  launch(add, 1, 1, producer, value, 1, value);
  return download(result, 1)[0] == 20;
}

TEST_F(Runtime, ADroppedWaitShowsWhicheverStreamItHeldBack) {
  const auto wrong = [](Occurrence dropped) {
    return wrong_runs([&] { return consumer_sees_the_result({.drop_wait = dropped}); });
  };
  EXPECT_EQ(wrong(kNever), 0);
  EXPECT_GT(wrong(1), kSeeds / 4);
  EXPECT_GT(wrong(2), kSeeds / 4);
  EXPECT_EQ(wrong(3), 0);
  EXPECT_GT(wrong(kAlways), kSeeds / 2);
}

TEST_F(Runtime, OnlyBlockingStreamsTakeTurnsWithTheDefaultStream) {
  const auto wrong = [](unsigned flags) {
    return wrong_runs([&] {
      cudaStream_t stream = new_stream(flags);
      float* value = on_device(1);
      ok(cudaMemset(value, 0, sizeof(float)));
      launch(add, 1, 1, stream, value, 1, value);
      launch(add, 1, 1, nullptr, value, 1, value);
      return download(value, 1)[0] == 2;
    });
  };
  EXPECT_EQ(wrong(cudaStreamDefault), 0);
  EXPECT_GT(wrong(cudaStreamNonBlocking), 0);
}

TEST_F(Runtime, ACopyReadsPinnedMemoryLateAndPageableMemoryAtOnce) {
  const auto arrives = [](float* source, bool wait) {
    cudaStream_t stream = new_stream();
    float* target = on_device(1);
    *source = 1;
    ok(cudaMemcpyAsync(target, source, sizeof(float), cudaMemcpyDefault, stream));
    if (wait) ok(cudaEventSynchronize(record(stream)));
    *source = 2;
    return download(target, 1)[0];
  };
  float pageable = 0;
  EXPECT_EQ(arrives(pinned(1), true), 1);
  EXPECT_EQ(arrives(pinned(1), false), 2);
  EXPECT_EQ(arrives(&pageable, false), 1);
}

TEST_F(Runtime, ADownloadArrivesOnlyForAHostThatWaitsOrPolls) {
  cudaStream_t stream = new_stream();
  float* value = upload({0});
  float* result = pinned(1);
  for (int i = 0; i < 100; ++i) launch(add, 1, 1, stream, value, 1, value);
  ok(cudaMemcpyAsync(result, value, sizeof(float), cudaMemcpyDefault, stream));
  EXPECT_TRUE(std::isnan(*result));

  const int64_t synchronizations = counters().synchronizations;
  int polls = 1;
  while (cudaStreamQuery(stream) == cudaErrorNotReady) ++polls;
  EXPECT_EQ(*result, 100);
  EXPECT_GT(polls, 1);
  EXPECT_EQ(counters().queries, polls);
  EXPECT_EQ(counters().synchronizations, synchronizations);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(Runtime, DeviceMemoryStartsPoisoned) { EXPECT_TRUE(std::isnan(download(on_device(1), 1)[0])); }

TEST_F(Runtime, TheHostDiesIfItReadsDeviceMemory) {
  const volatile float* values = upload({1, 2});
  EXPECT_DEATH(std::exit(values[1] > 0), "by the host, 4 bytes into a 8-byte device allocation");
}

TEST_F(Runtime, RefusesBadCopiesAndFrees) {
  float* small = on_device(4);
  float* host = pinned(8);
  EXPECT_EQ(cudaMemcpyAsync(small, host, 20, cudaMemcpyDefault), cudaErrorInvalidValue);
  EXPECT_TRUE(reported("the destination (20 bytes) is out of bounds"));
  EXPECT_EQ(cudaMemcpyAsync(small, host, 16, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpyAsync(small, host, 16, cudaMemcpyHostToDevice), cudaSuccess);
  EXPECT_EQ(cudaFree(host), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(small + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(small), cudaSuccess);
  EXPECT_EQ(cudaFree(small), cudaErrorInvalidValue);
}

TEST_F(Runtime, RefusesWhatWasCreatedBeforeTheDeviceWasChosen) {
  cudaStream_t early_stream = new_stream();
  float* early_memory = on_device(1);
  ok(cudaSetDevice(1));
  float* memory = on_device(1);
  launch(add, 1, 1, early_stream, memory, 1, memory);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidResourceHandle);
  launch(add, 1, 1, new_stream(), early_memory, 1, memory);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidValue);
  launch(add, 1, 1, new_stream(), memory, 1, memory);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(Runtime, RefusesADestroyedStreamButFinishesItsWork) {
  cudaStream_t stream = new_stream();
  float* value = upload({1});
  launch(add, 1, 1, stream, value, 1, value);
  ok(cudaStreamDestroy(stream));
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(download(value, 1)[0], 2);
}

TEST_F(Runtime, RunsOutOfMemoryAndRecovers) {
  reset({.machine = {.memory_bytes = 1000}});
  float* first = on_device(200);
  void* second = nullptr;
  EXPECT_EQ(cudaMalloc(&second, 201), cudaErrorMemoryAllocation);
  ok(cudaFree(first));
  EXPECT_EQ(cudaMalloc(&second, 1000), cudaSuccess);
  EXPECT_EQ(counters().allocations, 2);
  EXPECT_EQ(counters().frees, 1);
  EXPECT_TRUE(violations().empty());
}

TEST_F(Runtime, DescribesTheMachineThatWasAskedFor) {
  const auto count_on = [](const Machine& machine) {
    reset({.machine = machine});
    int count = -1;
    const cudaError_t status = cudaGetDeviceCount(&count);
    return std::pair(status, count);
  };
  EXPECT_EQ(count_on({.driver_version = 0}), std::pair(cudaErrorInsufficientDriver, -1));
  EXPECT_EQ(count_on({.driver_version = 11080}), std::pair(cudaErrorInsufficientDriver, -1));
  EXPECT_EQ(count_on({.devices = 0}).first, cudaErrorNoDevice);
  EXPECT_EQ(count_on({.devices = 2, .compute_capability = 75}), std::pair(cudaSuccess, 2));
  int minor = 0;
  ok(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 1));
  EXPECT_EQ(minor, 5);
  EXPECT_EQ(cudaSetDevice(2), cudaErrorInvalidDevice);
}

TEST_F(Runtime, ReadsItsSettingsFromTheEnvironment) {
  ::setenv("KILN_STANDIN_DROP_WAIT", "all", 1);
  EXPECT_EQ(settings_from_environment().faults.drop_wait, kAlways);
  ::setenv("KILN_STANDIN_DROP_WAIT", "12", 1);
  EXPECT_EQ(settings_from_environment().faults.drop_wait, 12);
  ::setenv("KILN_STANDIN_DROP_WAIT", "some", 1);
  EXPECT_TRUE(testing::fails_with(settings_from_environment, {"KILN_STANDIN_DROP_WAIT", "some"}));
  ::setenv("KILN_STANDIN_FAULTY_RANK", "1", 1);
  EXPECT_EQ(settings_from_environment().faults.drop_wait, kNever);
  ::unsetenv("KILN_STANDIN_DROP_WAIT");
  ::unsetenv("KILN_STANDIN_FAULTY_RANK");
}

}  // namespace
}  // namespace kiln::standin
