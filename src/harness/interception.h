#pragma once

#include "runtime/program.h"

namespace kiln::harness {

/// Has a device pass its launches through an interceptor for as long as this lives, after any that it had.
class Interception {
 public:
  Interception(Device& device, const Interceptor& interceptor);
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;
  ~Interception() { device_.set_interceptor(std::move(earlier_)); }

 private:
  Device& device_;
  Interceptor earlier_;
};

}  // namespace kiln::harness
