// A real device works on while the host blocks in MPI, and another rank may be waiting for just that work: a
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

int MPI_Testall(int count, MPI_Request* requests, int* done, MPI_Status* statuses) {
  int result = MPI_SUCCESS;
  serve(__func__, cudaErrorUnknown, [&](Runtime& runtime) {
    result = PMPI_Testall(count, requests, done, statuses);
    if (*done == 0) runtime.scheduler.poll(runtime.scheduler.awaited_by_other_ranks());
  });
  return result;
}

int MPI_Wait(MPI_Request* request, MPI_Status* status) {
  int result = MPI_SUCCESS;
  for (int done = 0; result == MPI_SUCCESS && done == 0; std::this_thread::yield()) {
    result = MPI_Testall(1, request, &done, status == MPI_STATUS_IGNORE ? MPI_STATUSES_IGNORE : status);
  }
  return result;
}

int MPI_Barrier(MPI_Comm comm) { return with_progress(PMPI_Ibarrier, comm); }

int MPI_Bcast(void* data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  return with_progress(PMPI_Ibcast, data, count, type, root, comm);
}
