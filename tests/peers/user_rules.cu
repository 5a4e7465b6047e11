// Rules from outside the library, compiled for the emulator where there is one.
#include "cautious_lion/cautious_lion.h"
#include "custom_optimizer/adabelief.h"

namespace {

// Moves even an element that has no gradient, so padding would soon show in the norms.
struct Drift {
  struct State {};

  KILN_HOST_DEVICE float direction(float /*weight*/, State& /*state*/, float gradient,
                                   kiln::StepScalars /*step*/) const {
    return gradient + 1;
  }

  KILN_HOST_DEVICE void operator()(float& weight, State& /*state*/, float gradient, kiln::StepScalars step,
                                   kiln::TensorNorms norms) const {
    weight -= step.lr * (gradient + 1) * (norms.weight + norms.gradient) / norms.direction;
  }
};

}  // namespace

void register_user_rules() {
  register_adabelief();
  register_cautious_lion();
  kiln::register_rule("drift", Drift{});
}
