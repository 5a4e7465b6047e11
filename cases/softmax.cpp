#include "harness/cases.h"

namespace kiln::harness {

void softmax_cases(Cases& cases) {
  cases.add("softmax_temperature", {{{11, 3}, Kind::activation, 0, 20}},
            [](const auto& in) { return softmax(in[0], 30); });
  // Far from zero, where a softmax that forgot the maximum overflows.
  cases.add("softmax_wide", {{{3, 2101}, Kind::activation, 100}},
            [](const auto& in) { return softmax(in[0]); });
}

}  // namespace kiln::harness
