#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/cluster.h"

namespace kiln {

inline constexpr double kDefaultTimeoutSeconds = 600;

/// The job that this process belongs to: MPI's world under a launcher, and otherwise a single rank.
/// MPI starts on the first call, and only under a launcher. That call's timeout bounds the start, and every
/// later wait for another rank. Throws if the launcher's tasks have not all found each other.
Cluster& world(double timeout_seconds = kDefaultTimeoutSeconds);

/// Makes `world` a job of this process alone, whatever launched it, with its own card or share of the host's
/// cores. MPI never starts. It must precede the first call of `world`.
void work_alone();

/// Ends this rank's part in the job. After a failure the others may be waiting in a collective, so they
/// are ended too. Does nothing if `world` was never called.
void leave_world(int status);

/// The MPI library's name and version, without starting it; nothing in a build without MPI.
std::optional<std::string> mpi_version();

}  // namespace kiln
