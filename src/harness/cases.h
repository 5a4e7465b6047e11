// What `kiln selftest` checks on a user's device, the tests on every back end, and the kernel lab times.
//
// The build finds the cases: cases/NAME.cpp and tasks/NAME/cases.cpp each define void NAME_cases(Cases&).
// Their sizes are odd on purpose, and no two axes are alike. Channel counts cover every vector width, more
// than one tile of columns, and a ragged last tile.
#pragma once

#include "harness/op_case.h"
#include "reference/activations.h"
#include "reference/algebra.h"

namespace kiln::harness {

struct Cases {
  /// `formula` is generic, so the same text runs on kiln's tensors and on the oracle's arrays.
  template <class Formula>
  OpCase& add(std::string name, std::vector<CaseInput> inputs, const Formula& formula) {
    return ops.emplace_back(OpCase{std::move(name), std::move(inputs), formula, formula});
  }

  /// For what no formula can say. In each precision, error(device, precision, arguments...) must be within
  /// the usual tolerance.
  template <class Measure, class... Arguments>
  void check(const std::string& name, Measure error, const Arguments&... arguments) {
    for (const DType precision : kPrecisions) {
      checks.push_back({name, precision, tolerance_for(precision),
                        [=](Device& device, Cluster&) { return error(device, precision, arguments...); }});
    }
  }

  /// The same, with a tolerance of its own.
  template <class Measure, class... Arguments>
  void check_within(double tolerance, const std::string& name, Measure error, const Arguments&... arguments) {
    const size_t first = checks.size();
    check(name, error, arguments...);
    for (Check& added : std::span(checks).subspan(first)) added.tolerance = tolerance;
  }

  std::vector<OpCase> ops;
  std::vector<Check> checks;
};

/// One file of cases.
struct Family {
  const char* name;
  void (*add_to)(Cases&);

  Cases cases() const;
};

std::vector<Family> families();
Cases all_cases();

/// Those of the ops, and then the others.
std::vector<Check> checks_of(const Cases& cases);

}  // namespace kiln::harness
