// Planning for a card that is not there.
#pragma once

#include <map>
#include <string_view>

#include "kernels/fused_convolution.h"
#include "runtime/program.h"

namespace kiln::cuda {

/// Nominal figures. Rates are what a well-tuned kernel sustains, not the data sheet's peaks.
struct Card {
  std::string_view key;
  std::string_view name;
  int architecture;  ///< 900 is sm_90.
  int multiprocessors;
  int clock_khz;
  int memory_clock_khz;
  size_t memory_bytes;
  size_t l2_bytes;
  size_t shared_bytes_per_block;
  double bytes_per_second;
  double half_flops_per_second;
  double single_flops_per_second;  ///< In TF32, if the card has it.
  int threads_per_multiprocessor = 2048;

  /// What a kernel in a graph takes to start and to drain, whatever it does.
  static constexpr double kLaunchSeconds = 2.5e-6;

  int major() const { return architecture / 100; }

  /// The roofline: a launch takes the longer of its time in memory and its time in arithmetic.
  double seconds(const Instruction& instruction, DType precision) const {
    if (const auto* product = instruction.call.as<kernels::MatMul>()) precision = product->dtype;
    const double flops_per_second =
        precision == DType::fp32 ? single_flops_per_second : half_flops_per_second;
    return std::max(static_cast<double>(instruction.bytes()) / bytes_per_second,
                    instruction.call.flops() / flops_per_second);
  }

  /// The same with the cost of the launch itself, and of writing a library's workspace and reading it back.
  double estimated_seconds(const Instruction& instruction, DType precision, size_t workspace_bytes) const {
    return kLaunchSeconds + seconds(instruction, precision) +
           2 * static_cast<double>(workspace_bytes) / bytes_per_second;
  }
};

inline constexpr Card kCards[] = {{"h100", "NVIDIA H100 80GB HBM3", 900, 132, 1980000, 2619000, 85017493504,
                                   50 << 20, 227 << 10, 3.0e12, 800e12, 400e12},
                                  {"a100", "NVIDIA A100-SXM4-80GB", 800, 108, 1410000, 1593000, 85017493504,
                                   40 << 20, 163 << 10, 1.8e12, 280e12, 140e12},
                                  {"t4", "Tesla T4", 750, 40, 1590000, 5001000, 15828320256, 4 << 20,
                                   64 << 10, 0.24e12, 40e12, 5e12, 1024}};

/// Recommends every fused engine that the real cuDNN plans for the card. On the card itself, each must also
/// prove right and faster.
class PlannedEngines : public EngineAdvisor {
 public:
  explicit PlannedEngines(const Card& card) : card_(card) {}
  bool recommends(const kernels::ConvProblem& problem) override;

 private:
  const Card& card_;
  std::map<kernels::ConvProblem, bool> answers_;
};

struct ConvolutionPlans {
  size_t distinct = 0;  ///< By pass and shape.
  size_t fused_launches = 0;
  size_t without_tensor_cores = 0;                  ///< Of the distinct ones.
  size_t workspace_bytes = 0;                       ///< The most that any of cuDNN's first choices asks for.
  std::map<const Instruction*, size_t> workspaces;  ///< What each convolution's asks for.
};

/// Has the real cuDNN, with no device, make an execution plan for every convolution of the program.
/// Throws, naming the layer, if one has none. `spare_bytes` is what the step leaves of the card.
ConvolutionPlans plan_convolutions(const Program& program, const Card& card, size_t spare_bytes);

}  // namespace kiln::cuda
