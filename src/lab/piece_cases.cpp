#include <algorithm>
#include <cmath>

#include "base/console.h"
#include "lab/case.h"
#include "lab/differences.h"

#ifdef KILN_CUDA
#include "cuda/baselines.h"
#endif

namespace kiln::lab {
namespace {

constexpr Interval kPositiveInterval{0.25, 1.75};

std::vector<std::string_view> kernels_of(const Program& program) {
  std::vector<std::string_view> names(program.instructions.size());
  std::ranges::transform(program.instructions, names.begin(),
                         [](const Instruction& instruction) { return instruction.call.name(); });
  return names;
}

std::optional<Program> by_cudnn([[maybe_unused]] const Device& device,
                                [[maybe_unused]] const Program& unfused) {
#ifdef KILN_CUDA
  if (device.kind() == "cuda") return cuda::with_cudnn_ops(unfused);
#endif
  return std::nullopt;
}

// Checks each variant of a piece against `exact`, its unfused form on the reference device.
class PieceTrial {
 public:
  PieceTrial(const Lab& lab, const Piece& piece, const Piece& exact)
      : lab_(lab), piece_(piece), fused_(compile(piece, true)), unfused_(compile(piece, false)) {
    PieceRig reference(lab.reference, exact, compile(exact, false));
    const auto expect = [&](Interval range) {
      reference.fill(range_ = range, fused_);
      expected_ = reference.run();
      return std::ranges::all_of(expected_.results, all_finite);
    };
    if (!expect(kUnitInterval)) expect(kPositiveInterval);  // The op may take a root or a logarithm.

    const DType exact_precision = exact.workload->options.precision;
    const bool same_code =
        lab.reference.kind() == lab.device.kind() && exact_precision == precision_ && !is_fused();
    const bool selftested = std::ranges::all_of(kernels_of(fused_.program), [&](std::string_view name) {
      return lab.selftested.contains(std::string(name));
    });
    if (selftested) evidence_.emplace_back("selftest");
    if (!same_code) evidence_.push_back(fmt::format("{} {}", lab.reference.kind(), name_of(exact_precision)));
    const bool has_gradients = !fused_.results[0].seeds.empty();
    if ((same_code || !selftested) && has_gradients && exact_precision == DType::fp32)
      take_differences(reference);
  }

  void run(const TimeVariants& time) {
    add(kKiln, fused_);
    if (is_fused() && lab_.variants.contains(kUnfused)) add(kUnfused, unfused_);
    if (const std::optional<Program> baseline = by_cudnn(lab_.device, unfused_.program);
        baseline && lab_.variants.contains(kCudnn)) {
      PieceProgram compiled = unfused_;
      compiled.program = *baseline;
      try {
        add(kCudnn, compiled);
      } catch (const Error& error) {  // Which types and shapes it takes depends on the version and the card.
        console::warn("no cudnn row for {} {}: {}", piece_.op, piece_.shape, error.what());
      }
    }
    time(lab_.device, variants_);
  }

 private:
  bool is_fused() const { return kernels_of(fused_.program) != kernels_of(unfused_.program); }

  void take_differences(PieceRig& reference) {
    constexpr int kSamples = 2;
    constexpr double kTolerance = 0.05;  // A parameter moves thousands of values, some across a kink.
    reference.fill(range_, reference.compiled());
    const Disagreement found = compare_with_differences(reference, kSamples, kTolerance);
    evidence_.emplace_back("differences");
    if (found.error > kTolerance) failure_ = found.description();
  }

  void add(const char* name, const PieceProgram& compiled) {
    PieceRig& rig = rigs_.emplace_back(lab_.device, piece_, compiled);
    rig.fill(range_, compiled);
    const std::string failure = compare(rig.run(), name == std::string_view(kKiln));
    variants_.push_back({name, timeables(rig.rig()), evidence_, failure.empty() ? failure_ : failure});
  }

  std::string compare(const PieceRig::Values& actual, bool fused) const {
    const bool multiplies =
        std::ranges::any_of(fused_.program.instructions,
                            [](const Instruction& instruction) { return instruction.call.flops() > 0; });
    const bool is_tf32 = precision_ == DType::fp32 && multiplies && lab_.device.kind() == "cuda";
    // Twice the selftest's, and more in fp32, as the sums are a thousand times longer.
    const double tolerance = std::max(2e-4, 2 * tolerance_for(is_tf32 ? DType::fp16 : precision_));
    // Where an activation or a maximum follows other work, rounding flips some choices, and with them whole
    // gradients: a share of them, which is larger if each op rounds, and by chance a few in a small tensor.
    const double flipped_share = fused ? tolerance / 2 : 2 * tolerance;
    constexpr double kChanceFlips = 8;
    size_t count = 1;
    for (const std::vector<float>& gradient : expected_.gradients) count = std::max(count, gradient.size());
    const double gradient_tolerance =
        is_fused() ? std::sqrt(flipped_share + kChanceFlips / static_cast<double>(count)) : tolerance;
    for (size_t i = 0; i < actual.results.size(); ++i) {
      const double error = relative_error(actual.results[i], expected_.results[i]);
      if (!(error <= tolerance))
        return fmt::format("result {} has an error of {:.3g}, over the tolerance of {:.3g}", i, error,
                           tolerance);
    }
    for (size_t i = 0; i < actual.gradients.size(); ++i) {
      const double error = norm_error(actual.gradients[i], expected_.gradients[i]);
      if (!(error <= gradient_tolerance)) {
        return fmt::format("the gradient of input {} has an error of {:.3g}, over the tolerance of {:.3g}", i,
                           error, gradient_tolerance);
      }
    }
    return "";
  }

  const Lab& lab_;
  const Piece& piece_;
  DType precision_ = piece_.workload->options.precision;
  PieceProgram fused_;
  PieceProgram unfused_;
  Interval range_ = kUnitInterval;
  PieceRig::Values expected_;
  std::vector<std::string> evidence_;
  std::string failure_;
  std::deque<PieceRig> rigs_;
  std::vector<Variant> variants_;
};

}  // namespace

std::string_view reference_kind() {
#ifdef KILN_CPU
  return "cpu";
#else
  return "cuda";
#endif
}

std::vector<Timeable> timeables(Rig& rig) {
  std::vector<Timeable> launches;
  for (const Instruction& instruction : rig.program().instructions) {
    launches.push_back({std::string(instruction.call.name()), instruction.layer,
                        Work::of(instruction, rig.device()), rig.launches()[launches.size()]});
  }
  return launches;
}

std::vector<Case> piece_cases(const Workload& workload, const PieceFilter& wanted) {
  const std::vector<Piece> pieces = cut(workload);
  Workload in_fp32 = workload;
  in_fp32.options.precision = DType::fp32;
  const std::vector<Piece> exact_pieces = workload.options.precision == DType::fp32 ? pieces : cut(in_fp32);

  std::vector<Case> cases;
  for (const Piece& piece : pieces) {
    const PieceProgram compiled = compile(piece, true);
    const std::vector<std::string_view> names = kernels_of(compiled.program);
    const std::set<std::string> kernels(names.begin(), names.end());
    if (kernels.empty() || (wanted && !wanted(kernels))) continue;
    // A cast has no counterpart in fp32.
    const auto twin = std::ranges::find_if(
        exact_pieces, [&](const Piece& other) { return other.op == piece.op && other.shape == piece.shape; });
    cases.push_back(
        {{piece.op, piece.shape, workload.options.precision, piece.layer, piece.uses},
         kernels,
         [piece, exact = twin != exact_pieces.end() ? *twin : piece](
             const Lab& lab, const TimeVariants& time) { PieceTrial(lab, piece, exact).run(time); },
         compiled.program.bytes_moved()});
  }
  return cases;
}

}  // namespace kiln::lab
