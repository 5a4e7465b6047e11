#include "harness/cases.h"

namespace kiln::harness {

void pool_cases(Cases& cases) {
  for (const int channels : {3, 18, 24}) {
    const std::vector<CaseInput> x{{{3, 13, 10, channels}}};
    const auto add = [&](const char* name, auto formula) {
      cases.add(fmt::format("{}_c{}", name, channels), x, formula);
    };
    add("max_pool", [](const auto& in) { return max_pool(in[0], {.size = 3, .stride = 2, .padding = 1}); });
    add("avg_pool_ceil", [](const auto& in) { return avg_pool(in[0], {.size = 2, .ceil_mode = true}); });
    add("global_avg_pool", [](const auto& in) { return global_avg_pool(in[0]); });
  }
  for (const Shape& shape : {Shape{3, 5, 7, 24}, Shape{2, 23, 27, 16}}) {  // Each side of a change of kernel.
    cases.add(fmt::format("global_avg_pool_{}x{}", shape[1], shape[2]), {{shape}},
              [](const auto& in) { return global_avg_pool(in[0]); });
  }
  const std::vector<CaseInput> x{{{2, 9, 12, 4}}};
  cases.add("max_pool_gaps", x,
            [](const auto& in) { return max_pool(in[0], {.size = 2, .stride = 3, .ceil_mode = true}); });
  cases.add("avg_pool_padded", x,
            [](const auto& in) { return avg_pool(in[0], {.size = 5, .stride = 3, .padding = 2}); });
}

}  // namespace kiln::harness
