#include "softsign.h"

#include "kiln/pointwise.h"

namespace {

struct Softsign {
  static constexpr const char* kName = "softsign";
  KILN_HOST_DEVICE float operator()(float x) const { return x / (1 + fabsf(x)); }
  KILN_HOST_DEVICE float derivative(float x) const { return 1 / ((1 + fabsf(x)) * (1 + fabsf(x))); }
};

}  // namespace

kiln::Tensor softsign(kiln::Tensor x) { return kiln::pointwise(Softsign{}, x); }
