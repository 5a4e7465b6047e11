// This is `kiln`, with one more optimizer.
#include "cautious_lion.h"
#include "kiln/command_line.h"

int main(int argc, char** argv) {
  register_cautious_lion();
  return kiln::run_command_line(argc, argv);
}
