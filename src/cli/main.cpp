#include "cli/commands.h"

int main(int argc, char** argv) { return kiln::cli::run(argc, argv); }
