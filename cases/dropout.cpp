#include "harness/cases.h"

namespace kiln::harness {

void dropout_cases(Cases& cases) {
  const CaseInput x{{3, 7, 11, 13}};
  const auto twice = [](const auto& in) { return dropout(dropout(in[0], 0.2F), 0.5F); };
  cases.add("dropout", {x}, twice);
  cases.add("dropout_in_inference", {x}, [twice](const auto& in) { return twice(in) * 2; });
  cases.ops.back().training = false;
}

}  // namespace kiln::harness
