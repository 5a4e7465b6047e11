#include <kiln/command_line.h>

#include "optimizers_0.h"

int main(int argc, char** argv) {
#include "optimizers_0_last.h"
  return kiln::run_command_line(argc, argv);
}
