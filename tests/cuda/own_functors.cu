// A user's file of pointwise functors, which the tests compile for the emulator.
#include "kiln/pointwise.h"

namespace {

struct Softsign {
  static constexpr const char* kName = "softsign";
  float knee;
  KILN_HOST_DEVICE float operator()(float x) const { return x / (knee + fabsf(x)); }
  KILN_HOST_DEVICE float derivative(float x) const { return knee / ((knee + fabsf(x)) * (knee + fabsf(x))); }
};

}  // namespace

kiln::Tensor softsign(kiln::Tensor x, float knee) { return kiln::pointwise(Softsign{knee}, x); }
