#include "harness/cases.h"

namespace kiln::harness {

void response_norm_cases(Cases& cases) {
  // At the usual alpha the neighbours would hardly count.
  for (const int channels : {2, 37}) {
    cases.add(fmt::format("response_norm_c{}", channels), {{{2, 3, 5, channels}}},
              [](const auto& in) { return local_response_norm(in[0], {.alpha = 0.3F}); });
  }
}

}  // namespace kiln::harness
