#include "reference/real.h"

#include <cmath>

namespace kiln::reference {
namespace {

thread_local Tape* active = nullptr;

}  // namespace

Tape::Tape(bool training) : training_(training) { active = this; }
Tape::~Tape() { active = nullptr; }
Tape& Tape::current() { return *active; }

Real Tape::variable(double value) {
  entries_.push_back({-1, -1, 0, 0});
  return {value, static_cast<int>(entries_.size()) - 1};
}

Real Tape::record(double value, Real a, double by_a, Real b, double by_b) {
  if (a.index < 0 && b.index < 0) return value;
  entries_.push_back({a.index, b.index, by_a, by_b});
  return {value, static_cast<int>(entries_.size()) - 1};
}

std::vector<double> Tape::gradients(Real result) const {
  std::vector<double> gradient(entries_.size());
  if (result.index >= 0) gradient[result.index] = 1;
  for (int i = result.index; i >= 0; --i) {
    const Entry& entry = entries_[i];
    if (entry.a >= 0) gradient[entry.a] += gradient[i] * entry.by_a;
    if (entry.b >= 0) gradient[entry.b] += gradient[i] * entry.by_b;
  }
  return gradient;
}

Real operator+(Real a, Real b) { return active->record(a.value + b.value, a, 1, b, 1); }
Real operator-(Real a, Real b) { return active->record(a.value - b.value, a, 1, b, -1); }
Real operator*(Real a, Real b) { return active->record(a.value * b.value, a, b.value, b, a.value); }

Real operator/(Real a, Real b) {
  return active->record(a.value / b.value, a, 1 / b.value, b, -a.value / (b.value * b.value));
}

Real sqrt(Real x) { return active->record(std::sqrt(x.value), x, 0.5 / std::sqrt(x.value)); }
Real exp(Real x) { return active->record(std::exp(x.value), x, std::exp(x.value)); }
Real log(Real x) { return active->record(std::log(x.value), x, 1 / x.value); }

}  // namespace kiln::reference
