#include "comm/world.h"

#include <cstdlib>

#include "base/check.h"
#include "comm/mpi_cluster.h"

namespace kiln {
namespace {

// Open MPI, PMIx (Slurm's srun --mpi=pmix), and PMI (MPICH, Intel MPI, srun --mpi=pmi2).
const char* launcher_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const char* value = std::getenv(name)) return value;
  }
  return nullptr;
}

std::unique_ptr<Cluster> join() {
  if (launcher_rank() == nullptr) return std::make_unique<Cluster>();
#ifdef KILN_MPI
  return start_mpi();
#else
  fail("this kiln was built without MPI (KILN_MPI=OFF), so its ranks would not work together");
#endif
}

std::unique_ptr<Cluster> joined;

}  // namespace

Cluster& world() {
  if (!joined) joined = join();
  return *joined;
}

void leave_world(int status) {
  if (joined && status != 0) joined->abort(status);
  joined.reset();
}

std::optional<std::string> mpi_version() {
#ifdef KILN_MPI
  return mpi_library_version();
#else
  return std::nullopt;
#endif
}

int launched_rank() { return launcher_rank() != nullptr ? std::atoi(launcher_rank()) : 0; }

}  // namespace kiln
