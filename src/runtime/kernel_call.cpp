#include "runtime/kernel_call.h"

namespace kiln {

std::set<std::string>& hand_written_kernels() {
  static std::set<std::string> names;
  return names;
}

}  // namespace kiln
