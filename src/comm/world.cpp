#include "comm/world.h"

#include "base/check.h"
#include "comm/launcher.h"
#include "comm/mpi_cluster.h"

namespace kiln {
namespace {

std::unique_ptr<Cluster> join([[maybe_unused]] double timeout_seconds) {
  if (!launcher_offers_mpi()) return std::make_unique<Cluster>();
#ifdef KILN_MPI
  return start_mpi(timeout_seconds);
#else
  fail("this kiln was built without MPI (KILN_MPI=OFF), so its ranks would not work together");
#endif
}

class Alone : public Cluster {
 public:
  int local_rank() const override { return task_.local_rank; }
  int local_size() const override { return task_.local_count; }

 private:
  LaunchedTask task_ = launched_task();
};

std::unique_ptr<Cluster> joined;
bool is_alone = false;

}  // namespace

Cluster& world(double timeout_seconds) {
  if (!joined) joined = join(timeout_seconds);
  if (!is_alone) require_whole_job(joined->size());
  return *joined;
}

void work_alone() {
  joined = std::make_unique<Alone>();
  is_alone = true;
}

void leave_world(int status) {
  if (joined && status != 0) joined->abort(status);
  joined.reset();
  is_alone = false;
}

std::optional<std::string> mpi_version() {
#ifdef KILN_MPI
  return mpi_library_version();
#else
  return std::nullopt;
#endif
}

}  // namespace kiln
