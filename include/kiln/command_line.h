#pragma once

namespace kiln {

/// The whole `kiln` program; returns its exit status. Your own `main` can register models and then call this,
/// and every command will know them.
int run_command_line(int argc, const char* const* argv);

}  // namespace kiln
