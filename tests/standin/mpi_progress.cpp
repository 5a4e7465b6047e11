// A real device works on while the host blocks in MPI, and a peer may be waiting for just that work: a
// collective that this rank has queued. The stand-in has no thread to do it on. So MPI's waits and
// collectives are replaced, as its profiling interface allows, by ones that run the device as they wait.
#include <mpi.h>

#include <thread>

#include "standin/runtime.h"

using namespace kiln::standin;

namespace {

/// Starts the nonblocking twin of a collective, and waits for it.
int with_progress(auto start, auto... arguments) {
  MPI_Request request = MPI_REQUEST_NULL;
  const int status = start(arguments..., &request);
  return status == MPI_SUCCESS ? MPI_Wait(&request, MPI_STATUS_IGNORE) : status;
}

}  // namespace

/// The build asks the linker for this. The functions below would not draw this file from its archive if
/// the MPI library came first.
extern "C" const char kiln_standin_mpi_progress = 0;

int MPI_Waitall(int count, MPI_Request* requests, MPI_Status* statuses) {
  int result = MPI_SUCCESS;
  int done = 0;
  while (result == MPI_SUCCESS && done == 0) {
    serve(__func__, cudaErrorUnknown, [&](Runtime& runtime) {
      result = PMPI_Testall(count, requests, &done, statuses);
      if (done == 0) runtime.scheduler.poll(runtime.scheduler.awaited_by_peers());
    });
    std::this_thread::yield();
  }
  return result;
}

int MPI_Wait(MPI_Request* request, MPI_Status* status) {
  return MPI_Waitall(1, request, status == MPI_STATUS_IGNORE ? MPI_STATUSES_IGNORE : status);
}

int MPI_Barrier(MPI_Comm comm) { return with_progress(PMPI_Ibarrier, comm); }

int MPI_Bcast(void* data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  return with_progress(PMPI_Ibcast, data, count, type, root, comm);
}

int MPI_Reduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm) {
  return with_progress(PMPI_Ireduce, in, out, count, type, op, root, comm);
}

int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  return with_progress(PMPI_Iallreduce, in, out, count, type, op, comm);
}

int MPI_Gather(const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count,
               MPI_Datatype out_type, int root, MPI_Comm comm) {
  return with_progress(PMPI_Igather, in, in_count, in_type, out, out_count, out_type, root, comm);
}

int MPI_Gatherv(const void* in, int in_count, MPI_Datatype in_type, void* out, const int* out_counts,
                const int* offsets, MPI_Datatype out_type, int root, MPI_Comm comm) {
  return with_progress(PMPI_Igatherv, in, in_count, in_type, out, out_counts, offsets, out_type, root, comm);
}

int MPI_Allgather(const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count,
                  MPI_Datatype out_type, MPI_Comm comm) {
  return with_progress(PMPI_Iallgather, in, in_count, in_type, out, out_count, out_type, comm);
}

int MPI_Allgatherv(const void* in, int in_count, MPI_Datatype in_type, void* out, const int* out_counts,
                   const int* offsets, MPI_Datatype out_type, MPI_Comm comm) {
  return with_progress(PMPI_Iallgatherv, in, in_count, in_type, out, out_counts, offsets, out_type, comm);
}
