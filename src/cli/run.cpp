#include <exception>

#include "base/log.h"
#include "cli/commands.h"

namespace kiln::cli {

int run(int argc, const char* const* argv) {
  try {
    const std::vector<Command> commands{data_check_command(), data_preview_command(), data_pack_command(),
                                        bench_data_command()};
    const Command* command = parse(commands, argc, argv);
    return command == nullptr ? 0 : command->run();
  } catch (const std::exception& error) {
    log::line(fmt::format("kiln: {}", error.what()));
    return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
  }
}

}  // namespace kiln::cli
