// What `kiln bench kernels` times. No list of kernels is kept: cases are cut from models, the selftest's
// ops and the registered rules.
#pragma once

#include <set>

#include "lab/piece.h"
#include "lab/work.h"

namespace kiln::lab {

// The ways to do one piece of work.
inline constexpr const char* kKiln = "kiln";        ///< As training runs it.
inline constexpr const char* kUnfused = "unfused";  ///< Each op as its own kernel.
inline constexpr const char* kCudnn = "cudnn";      ///< The same, by cuDNN wherever it has the op.

struct Timeable {
  std::string kernel;
  std::string pass;  ///< Variants are compared a pass at a time.
  Work work;
  Launch run;
  int repeats = 1;  ///< How many times `run` does the work.
};

/// The rig's launches, with each step's layer as its pass.
std::vector<Timeable> timeables(Rig& rig);

/// It has run, and its results have been compared.
struct Variant {
  std::string name;
  std::vector<Timeable> launches;
  std::vector<std::string> checked_against = {};
  std::string failure = {};
};

/// "cpu", unless this kiln was built without that back end.
std::string_view reference_kind();

struct Lab {
  Device& device;
  Device& checker;    ///< The same hardware, opened as the selftest needs it.
  Device& reference;  ///< Of `reference_kind`.
  std::set<std::string> variants = {kKiln, kUnfused, kCudnn};
  /// The kernels that have passed the selftest's checks in the precision at hand.
  std::set<std::string> selftested = {};
};

/// Is called while the variants' memory lives. The first is the one that the others are compared with.
using TimeVariants = std::function<void(Device&, const std::vector<Variant>&)>;

struct CaseLabel {
  std::string op;
  std::string shape;
  DType precision;
  std::string layer = {};
  int uses = 1;
  int64_t parameters = 0;  ///< Of an update.
};

struct Case {
  CaseLabel label;
  std::set<std::string> kernels;  ///< Those of kKiln.
  std::function<void(const Lab&, const TimeVariants&)> run;
  size_t bytes = 0;  ///< That a piece moves.
  bool is_timed = true;
};

/// Says which pieces to make cases of, given their kernels.
using PieceFilter = std::function<bool(const std::set<std::string>& kernels)>;

std::vector<Case> piece_cases(const Workload& workload, const PieceFilter& wanted = {});
/// Each registered rule, and each research switch, on the parameters of a workload.
std::vector<Case> optimizer_cases(const Workload& workload);

}  // namespace kiln::lab
