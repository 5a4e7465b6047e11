#include "harness/cases.h"

namespace kiln::reference {

// Float64 holds the exponentials of these cases as they are.
Array log_softmax(const Array& x, int axis) { return x - log(sum(exp(x), {axis}, true)); }

}  // namespace kiln::reference

namespace kiln::harness {

void log_softmax_cases(Cases& cases) {
  const auto add = [&](const char* name, const CaseInput& x, int axis) {
    cases.add(name, {x}, [axis](const auto& in) { return log_softmax(in[0], axis); });
  };
  add("log_softmax", {{3, 5, 7, 37}}, -1);
  add("log_softmax_inner_axis", {{3, 11, 5, 7}}, 1);
  // Far from zero, where fp32's exp overflows, and so far apart that most of the softmax rounds to 0.
  add("log_softmax_wide", {{3, 2101}, Kind::activation, 100, 40}, 1);
}

}  // namespace kiln::harness
