// NCCL on two ranks. Runs under mpirun.
#include <cuda_bf16.h>
#include <mpi.h>
#include <nccl.h>

#include <utility>

#include "emulator/launch.h"
#include "fixture.h"
#include "samples.h"

namespace kiln::standin {
namespace {

class NcclRanks : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { MPI_Init(nullptr, nullptr); }
  static void TearDownTestSuite() { MPI_Finalize(); }

  NcclRanks() { MPI_Comm_rank(MPI_COMM_WORLD, &rank_); }
  ~NcclRanks() override { ncclCommAbort(comm_); }

  ncclResult_t join(int device, Settings settings = {}) {
    settings.seed += rank_;
    reset(settings);
    ok(cudaSetDevice(device));
    stream_ = new_stream();
    ncclUniqueId id;
    ok(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    return ncclCommInitRank(&comm_, 2, id, rank_);
  }

  void all_reduce(void* data, size_t count, ncclDataType_t type = ncclFloat) {
    ok(ncclAllReduce(data, data, count, type, ncclSum, comm_, stream_));
  }

  /// The first collective blocks until all ranks have come, and the later ones do not.
  void connect() {
    all_reduce(on_device(1), 1);
    ok(cudaStreamSynchronize(stream_));
  }

  ncclResult_t async_error() {
    ncclResult_t error = ncclSuccess;
    ok(ncclCommGetAsyncError(comm_, &error));
    return error;
  }

  int rank_ = 0;
  ncclComm_t comm_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

TEST_F(NcclRanks, SumsAndBroadcasts) {
  ok(join(rank_));
  constexpr size_t kLarge = 1 << 20;  // Too large for MPI to send without a handshake.
  float* large = upload(Floats(kLarge, rank_ + 1.0f));
  float* weights = upload({rank_ + 10.0f});
  auto* narrow = upload<__nv_bfloat16>({rank_ == 0 ? 256 : 3});
  all_reduce(large, kLarge);
  all_reduce(narrow, 1, ncclBfloat16);
  ok(ncclBroadcast(weights, weights, 1, ncclFloat, 1, comm_, new_stream()));
  EXPECT_TRUE(download(large, kLarge) == Floats(kLarge, 3));
  EXPECT_EQ(static_cast<float>(download(narrow, 1)[0]), 260);
  EXPECT_EQ(download(weights, 1)[0], 11);
  EXPECT_TRUE(violations().empty());
}

TEST_F(NcclRanks, ReplaysACollectiveOnABranchOfAGraph) {
  ok(join(rank_));
  cudaStream_t compute = new_stream();
  float* value = upload({0});
  cudaGraphExec_t graph = capture(compute, [&] {
    emulator::launch(samples::add, 1, 1, compute, value, rank_, value);
    ok(cudaStreamWaitEvent(stream_, record(compute)));
    all_reduce(value, 1);
    ok(cudaStreamWaitEvent(compute, record(stream_)));
  });
  for (int i = 0; i < 5; ++i) ok(cudaGraphLaunch(graph, compute));
  EXPECT_EQ(download(value, 1)[0], 31);
}

TEST_F(NcclRanks, TheDeviceWorksWhileTheHostBlocksInMpi) {
  ok(join(rank_));
  float* value = upload({1});
  all_reduce(value, 1);
  if (rank_ == 0) ok(cudaStreamSynchronize(stream_));
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT_EQ(download(value, 1)[0], 2);
}

TEST_F(NcclRanks, CatchesCollectivesInDifferentOrder) {
  ok(join(rank_));
  float* data = on_device(8);
  all_reduce(data, rank_ == 0 ? 3 : 5);
  all_reduce(data, rank_ == 0 ? 5 : 3);
  EXPECT_NE(cudaStreamSynchronize(stream_), cudaSuccess);
  EXPECT_EQ(async_error(), ncclInvalidUsage);
  EXPECT_TRUE(reported(rank_ == 0 ? "rank 1 at an all-reduce of 5" : "rank 0 at an all-reduce of 3"));
}

TEST_F(NcclRanks, CatchesARankThatLeavesEarly) {
  ok(join(rank_));
  connect();
  if (rank_ == 1) {
    EXPECT_EQ(ncclCommDestroy(std::exchange(comm_, nullptr)), ncclSuccess);
    return;
  }
  all_reduce(on_device(1), 1);
  EXPECT_NE(cudaStreamSynchronize(stream_), cudaSuccess);
  EXPECT_EQ(async_error(), ncclRemoteError);
  EXPECT_TRUE(reported("rank 1 at the end of its communicator"));
}

TEST_F(NcclRanks, GivesUpOnARankThatNeverComes) {
  ok(join(rank_, {.rank_timeout_seconds = 1}));
  connect();
  if (rank_ == 0) {
    all_reduce(on_device(1), 1);
    EXPECT_NE(cudaStreamSynchronize(stream_), cudaSuccess);
    EXPECT_TRUE(reported("another rank has not come"));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST_F(NcclRanks, RefusesTwoRanksOnOneDevice) {
  EXPECT_EQ(join(0), ncclInvalidUsage);
  EXPECT_TRUE(reported("both on device 0"));
}

}  // namespace
}  // namespace kiln::standin
