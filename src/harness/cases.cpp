#include "harness/cases.h"

namespace kiln::harness {

Cases Family::cases() const {
  Cases own;
  add_to(own);
  return own;
}

Cases all_cases() {
  Cases all;
  for (const Family& family : families()) family.add_to(all);
  return all;
}

std::vector<Check> checks_of(const Cases& cases) {
  std::vector<Check> checks;
  for (const OpCase& op : cases.ops) std::ranges::move(checks_of(op), std::back_inserter(checks));
  std::ranges::copy(cases.checks, std::back_inserter(checks));
  return checks;
}

}  // namespace kiln::harness
