#include "cuda/communicator.h"

#include <fmt/core.h>

#include <cstdlib>
#include <exception>

namespace kiln::cuda {

Communicator::Communicator(Cluster& cluster) : cluster_(cluster) {
  ::setenv("NCCL_ALGO", "allreduce:ring", /*overwrite=*/0);
  ncclUniqueId id{};
  if (cluster.is_root()) check(ncclGetUniqueId(&id), "make a communicator's id");
  cluster.broadcast(std::as_writable_bytes(std::span(&id, 1)));
  cluster.call_within_timeout(
      [&] { check(ncclCommInitRank(&handle_, cluster.size(), id, cluster.rank()), "connect the ranks"); },
      "NCCL to connect the ranks; check NCCL_SOCKET_IFNAME");
}

Communicator::~Communicator() {
  // After a failure a collective may be pending for ever, and only an abort does not wait for it.
  const auto end = std::uncaught_exceptions() > 0 ? ncclCommAbort : ncclCommDestroy;
  cluster_.call_within_timeout([&] { end(handle_); }, "NCCL to shut down");
}

void Communicator::all_reduce(const kernels::AllReduce& call, cudaStream_t stream) const {
  constexpr ncclDataType_t kTypes[] = {ncclFloat32, ncclBfloat16, ncclFloat16,
                                       ncclFloat64, ncclInt32,    ncclUint8};
  check(ncclAllReduce(call.data, call.data, call.count, kTypes[static_cast<int>(call.dtype)], ncclSum,
                      handle_, stream),
        "enqueue an allreduce");
}

void Communicator::check_health() const {
  ncclResult_t state = ncclSuccess;
  check(ncclCommGetAsyncError(handle_, &state), "report its state");
  if (state == ncclSuccess || state == ncclInProgress) return;
  cluster_.give_up(
      fmt::format("an NCCL allreduce failed: {}. {}", ncclGetErrorString(state), ncclGetLastError(handle_)));
}

std::string Communicator::description() const {
  int version = 0;
  check(ncclGetVersion(&version), "report its version");
  return fmt::format("NCCL {}.{} with NCCL_ALGO={}", version / 10000, version / 100 % 100,
                     std::getenv("NCCL_ALGO"));
}

}  // namespace kiln::cuda
