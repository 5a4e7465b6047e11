// tests/peers has TensorBoard read what these files hold.
#include "report/events.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>

#include "base/check.h"
#include "support/support.h"

namespace kiln::report {
namespace {

TEST(Events, AFullDiskCostsOneEventAndLeavesNoPartOfIt) {
  const testing::TempDir folder;
  EventFile events(folder.path(), 0);
  const std::filesystem::path file = std::filesystem::directory_iterator(folder.path())->path();
  Summary summary;
  summary.scalar("loss", 1);
  const size_t empty = file_size(file);
  events.write(1, summary);
  const size_t event = file_size(file) - empty;

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit full{empty + event + 5, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full);
  EXPECT_THROW(events.write(2, summary), Error);
  setrlimit(RLIMIT_FSIZE, &usual);

  events.write(3, summary);
  EXPECT_EQ(file_size(file), empty + 2 * event);
}

}  // namespace
}  // namespace kiln::report
