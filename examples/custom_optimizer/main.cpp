#include <kiln/command_line.h>

#include "adabelief.h"

int main(int argc, char** argv) {
  register_adabelief();
  return kiln::run_command_line(argc, argv);
}
