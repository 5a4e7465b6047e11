#pragma once

#include "lab/piece.h"

namespace kiln::lab {

struct Interval {
  double low;
  double high;
};

/// Of mean 0 and deviation 1.
inline constexpr Interval kUnitInterval{-1.732, 1.732};

/// A compiled piece on a device.
class PieceRig {
 public:
  PieceRig(Device& device, const Piece& piece, PieceProgram compiled);

  const PieceProgram& compiled() const { return compiled_; }
  Rig& rig() { return rig_; }

  /// Draws the activations from `range` and the parameters from around their first values. Each is rounded
  /// to its type in `like`, a form of the same piece, so that the two get the same numbers.
  void fill(Interval range, const PieceProgram& like);

  struct Values {
    std::vector<std::vector<float>> results;
    std::vector<std::vector<float>> gradients;  ///< One for each input; empty if it has none.
  };

  Values run();

  struct Disagreement {
    double error = 0;  ///< As a share of the input's largest gradient.
    size_t input = 0;
    int64_t element = 0;
    double gradient = 0;
    double difference_quotient = 0;

    std::string description() const {
      return fmt::format(
          "element {} of input {} has a gradient of {:.4g}, and finite differences give {:.4g}", element,
          input, gradient, difference_quotient);
    }
  };

  /// Where the gradients are furthest from central differences, among up to `samples` elements of each
  /// input. Smaller steps are tried for an error over `tolerance`, in case a kink lay within the step.
  /// The piece must be in fp32.
  Disagreement compare_with_differences(int64_t samples, double tolerance);

 private:
  WeightedChange difference_quotient(const DeviceArray& input, int64_t element, float step,
                                     const std::vector<std::vector<float>>& seeds);
  std::vector<std::vector<float>> read_results();

  PieceProgram compiled_;
  Rig rig_;
};

}  // namespace kiln::lab
