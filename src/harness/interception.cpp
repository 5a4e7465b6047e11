#include "harness/interception.h"

namespace kiln::harness {

Interception::Interception(Device& device, const Interceptor& interceptor)
    : device_(device), earlier_(device.set_interceptor({})) {
  device.set_interceptor(
      [earlier = earlier_, interceptor](const Instruction& instruction, const Launch& launch) {
        return interceptor(instruction, earlier ? earlier(instruction, launch) : launch);
      });
}

}  // namespace kiln::harness
