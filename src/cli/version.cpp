#include "cli/version.h"

#include <fmt/core.h>

#include "comm/world.h"
#include "data/versions.h"
#include "step/devices.h"

namespace kiln::cli {

std::string version_text() {
  return fmt::format(
      "kiln " KILN_VERSION "\nGPU:      {}\nCPU:      {}\nRanks:    {}\nInput:    {}\nCompiler: {}",
      library_versions("cuda").value_or("not built (KILN_CUDA=OFF)"),
      library_versions("cpu").value_or("not built (KILN_CPU=OFF)"),
      mpi_version().value_or("not built (KILN_MPI=OFF)"), data::library_versions(), KILN_COMPILER);
}

}  // namespace kiln::cli
