// Scalar reverse-mode differentiation in float64. The oracle states only each op's textbook formula; its
// gradients follow mechanically, so they share no derivation with kiln's hand-written backward kernels.
#pragma once

#include <vector>

namespace kiln::reference {

struct Real {
  Real(double constant = 0) : value(constant) {}
  Real(double result, int on_tape) : value(result), index(on_tape) {}

  double value;
  int index = -1;  ///< Its place on the tape; constants have none.
};

/// Records the arithmetic that this thread does on Reals while it exists.
class Tape {
 public:
  explicit Tape(bool training);
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  static Tape& current();
  bool training() const { return training_; }
  /// How many random ops came before this one.
  unsigned next_noise_site() { return noise_sites_++; }

  Real variable(double value);
  /// A result with the given partial derivatives.
  Real record(double value, Real a, double by_a, Real b = {}, double by_b = 0);
  /// The derivative of `result` by everything on the tape, indexed by Real::index.
  std::vector<double> gradients(Real result) const;

 private:
  struct Entry {
    int a, b;
    double by_a, by_b;
  };

  bool training_;
  unsigned noise_sites_ = 0;
  std::vector<Entry> entries_;
};

Real operator+(Real a, Real b);
Real operator-(Real a, Real b);
Real operator*(Real a, Real b);
Real operator/(Real a, Real b);
Real sqrt(Real x);
Real exp(Real x);
Real log(Real x);
inline Real& operator+=(Real& a, Real b) { return a = a + b; }

}  // namespace kiln::reference
