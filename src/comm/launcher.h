// What mpirun, srun and their like tell a process through its environment.
#pragma once

namespace kiln {

/// The rank that a launcher gave this process, known before MPI starts; 0 without a launcher.
int launched_rank();

/// This process among all that a launcher started, and among those on its host.
struct LaunchedTask {
  int rank = 0;
  int count = 1;
  int local_rank = 0;
  int local_count = 1;
};

LaunchedTask launched_task();

/// Whether the launcher offers MPI a way to find the other tasks.
bool launcher_offers_mpi();

/// Whether srun offers only the older PMI, which most builds of Open MPI cannot use.
bool is_srun_without_pmix();

/// Throws if the launcher started another number of tasks than the `ranks` that have found each other.
void require_whole_job(int ranks);

}  // namespace kiln
