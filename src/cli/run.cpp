#include <exception>

#include "base/log.h"
#include "cli/commands.h"

namespace kiln::cli {

int run(int argc, const char* const* argv) {
  try {
    const std::vector<Command> commands{};
    const Command* command = parse(commands, argc, argv);
    return command == nullptr ? 0 : command->run();
  } catch (const std::exception& error) {
    log::line(fmt::format("kiln: {}", error.what()));
    return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
  }
}

}  // namespace kiln::cli
