// Every command of the `kiln` program, one to a source file.
#pragma once

#include "cli/command.h"

namespace kiln::cli {

/// Runs the program and returns its exit status.
int run(int argc, const char* const* argv);

}  // namespace kiln::cli
