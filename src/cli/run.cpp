#include <cerrno>
#include <csignal>
#include <cstring>
#include <exception>
#include <iostream>
#include <thread>

#include "base/check.h"
#include "base/console.h"
#include "base/host.h"
#include "cli/commands.h"
#include "cli/short_spins.h"
#include "comm/launcher.h"
#include "comm/world.h"
#include "kiln/command_line.h"
#include "tasks/built_in.h"

namespace kiln::cli {
namespace {

// Here, so that it is linked into every program that has the command line.
[[gnu::used, gnu::section(".preinit_array")]] const auto kBeforeLibraries = &restart_with_short_spins;

std::vector<Command> all_commands() {
  return {train_command(),         sweep_command(),      eval_command(),
          predict_command(),       export_command(),     report_command(),
          models_command(),        data_check_command(), data_preview_command(),
          data_pack_command(),     bench_step_command(), bench_infer_command(),
          bench_kernels_command(), bench_data_command(), bench_allreduce_command(),
#ifdef KILN_CUDA
          plan_command(),
#endif
          selftest_command()};
}

void report_error(const std::exception& error) {
  if (launched_rank() == 0) return console::error(error.what());
  // Most mistakes are made on every rank. Rank 0 then ends the job before the others have said it again.
  std::this_thread::sleep_for(std::chrono::seconds(2));
  console::error(fmt::format("rank {} on {}: {}", launched_rank(), host_name(), error.what()));
}

}  // namespace
}  // namespace kiln::cli

int kiln::run_command_line(int argc, const char* const* argv) {
  using namespace cli;
  std::signal(SIGXFSZ, SIG_IGN);  // A file past its size limit is then an error like any other.
  console::set_quiet(launched_rank() != 0);
  int status = 0;
  try {
    register_built_in_tasks();
    const std::vector<Command> commands = all_commands();
    if (const Command* command = parse(commands, argc, argv)) status = command->run();
    std::cout.flush();
    require(std::fflush(stdout) == 0 && std::ferror(stdout) == 0, "cannot write to standard output: {}",
            std::strerror(errno));
  } catch (const std::exception& error) {
    report_error(error);
    status = dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
  }
  leave_world(status);
  return status;
}
