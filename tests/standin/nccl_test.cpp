// NCCL on one rank, in a process that never starts MPI.
#include <nccl.h>

#include "fixture.h"

namespace kiln::standin {
namespace {

class NcclAlone : public Fresh {
 protected:
  NcclAlone() {
    ok(ncclGetUniqueId(&id_));
    ok(ncclCommInitRank(&comm_, 1, id_, 0));
  }

  ncclUniqueId id_{};
  ncclComm_t comm_ = nullptr;
  cudaStream_t stream_ = new_stream();
};

TEST_F(NcclAlone, ReducesInsideAGraph) {
  float* in = upload({1, 2});
  float* out = on_device(2);
  cudaGraphExec_t graph =
      capture(stream_, [&] { ok(ncclAllReduce(in, out, 2, ncclFloat, ncclSum, comm_, stream_)); });
  for (int i = 0; i < 2; ++i) ok(cudaGraphLaunch(graph, stream_));
  EXPECT_EQ(download(out, 2), (Floats{1, 2}));
  EXPECT_EQ(counters().collectives, 2);
  EXPECT_EQ(ncclCommDestroy(comm_), ncclSuccess);
  EXPECT_EQ(ncclCommDestroy(comm_), ncclInvalidArgument);
}

TEST_F(NcclAlone, RefusesBadBuffers) {
  float* data = on_device(4);
  EXPECT_EQ(ncclAllReduce(on_device(16), data, 4 * sizeof(float), ncclFloat, ncclSum, comm_, stream_),
            ncclUnhandledCudaError);
  EXPECT_TRUE(reported("(64 bytes) is out of bounds"));
  EXPECT_EQ(ncclAllReduce(data, data + 1, 2, ncclFloat, ncclSum, comm_, stream_), ncclInvalidArgument);
}

TEST_F(NcclAlone, ANonblockingCommunicatorMustBePolled) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  EXPECT_EQ(ncclCommInitRankConfig(&comm_, 1, id_, 0, &config), ncclInProgress);
  ncclResult_t state = ncclInProgress;
  ok(ncclCommGetAsyncError(comm_, &state));
  EXPECT_EQ(state, ncclSuccess);
  config = {};
  EXPECT_EQ(ncclCommInitRankConfig(&comm_, 1, id_, 0, &config), ncclInvalidArgument);
}

}  // namespace
}  // namespace kiln::standin
