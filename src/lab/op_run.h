#pragma once

#include "harness/rig.h"
#include "kiln/tensor.h"

namespace kiln::lab {

/// Uniform draws that `precision` holds exactly, so that they are the same on any device and in fp32.
struct RandomInputs {
  std::vector<Shape> shapes;
  DType precision;
  double low;
  double high;
};

/// A user's op, compiled alone and run once. Its result starts as NaN.
class OpRun {
 public:
  using Op = std::function<Tensor(const std::vector<Tensor>&)>;

  OpRun(Device& device, DType dtype, const Op& op, const RandomInputs& inputs);

  harness::Rig& rig() { return *rig_; }
  /// Its largest error, as a share of the largest value that was expected.
  double error_from(const OpRun& expected) const;
  /// Empty if that is within what the precision may lose. Otherwise it names the worst element.
  std::string fault_beside(const OpRun& expected) const;

 private:
  DType dtype_;
  std::unique_ptr<harness::Rig> rig_;
  Shape shape_;
  std::vector<float> result_;
};

}  // namespace kiln::lab
