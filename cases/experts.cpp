#include "harness/cases.h"

namespace kiln::harness {

void experts_cases(Cases& cases) {
  for (const Shape& shape :
       {Shape{2, 5, 7, 5}, Shape{4, 7, 5, 18}, Shape{2, 13, 11, 16}, Shape{2, 1, 2, 2052}}) {
    cases.add(fmt::format("mix_experts_c{}", shape[3]),
              {{{shape[0], shape[1], shape[2], 3 * shape[3]}}, {{shape[0], 3}}},
              [](const auto& in) { return mix_experts(in[0], in[1]); });
  }
}

}  // namespace kiln::harness
