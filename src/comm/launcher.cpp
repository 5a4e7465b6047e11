#include "comm/launcher.h"

#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "base/check.h"

namespace kiln {
namespace {

std::optional<int> first_of(std::initializer_list<const char*> variables) {
  for (const char* name : variables) {
    if (const char* value = std::getenv(name)) return std::atoi(value);
  }
  return std::nullopt;
}

// Open MPI, PMIx (srun --mpi=pmix), and PMI (MPICH, Intel MPI, srun --mpi=pmi2).
std::optional<int> mpi_rank() { return first_of({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}); }

// The step's count, and not the allocation's: a batch script is one process, however many tasks it asked for.
std::optional<int> task_count() {
  // mpirun's own comes first, as it starts its daemons by a step with a task for each host.
  if (const std::optional<int> count = first_of({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"})) return count;
  const bool is_shell = std::getenv("SLURM_PTY_PORT") != nullptr && first_of({"SLURM_PROCID"}) == 0;
  return is_shell ? std::nullopt : first_of({"SLURM_STEP_NUM_TASKS"});
}

}  // namespace

int launched_rank() { return mpi_rank().value_or(0); }

LaunchedTask launched_task() {
  const int count = task_count().value_or(1);
  if (count == 1) return {};
  return {
      .rank = mpi_rank().value_or(first_of({"SLURM_PROCID"}).value_or(0)),
      .count = count,
      .local_rank = first_of({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}).value_or(0),
      .local_count = first_of({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"})
                         .value_or(1)};
}

bool launcher_offers_mpi() { return mpi_rank().has_value(); }

bool is_srun_without_pmix() {
  return first_of({"SLURM_STEP_NUM_TASKS"}) && !first_of({"OMPI_COMM_WORLD_RANK", "PMIX_RANK"});
}

void require_whole_job(int ranks) {
  const int tasks = task_count().value_or(ranks);
  require(tasks == ranks,
          "the launcher started {} tasks, but this one is in a job of {}, so they would not work together. "
          "Under Slurm, use srun --mpi=pmix (srun --mpi=list shows if it is there), or mpirun; for separate "
          "runs, start each with srun -n 1. Elsewhere, use the mpirun of the MPI in 'kiln --version'",
          tasks, ranks);
}

}  // namespace kiln
