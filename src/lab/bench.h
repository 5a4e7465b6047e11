// `kiln bench kernels`: choose the cases, check them, and time what is right.
#pragma once

#include "kiln/image_size.h"
#include "lab/case.h"
#include "lab/timer.h"

namespace kiln::lab {

struct BenchOptions {
  /// With no models and no shapes: ResNet-50, and a case for each kernel that it lacks.
  std::vector<std::string> models = {};
  std::vector<Shape> shapes = {};
  std::vector<int> batches = {8};
  std::optional<ImageSize> image_size = {};
  /// Is given "<kernel> <op> <shape>".
  std::function<bool(const std::string&)> selects = [](const std::string&) { return true; };
};

struct Row {
  std::string kernel;  ///< Or the name of a pass, for several launches together.
  CaseLabel label;
  std::string variant;
  std::vector<std::string> launches;
  double bytes;
  double flops;
  std::vector<std::string> checked_against;
  std::string failure;
  std::optional<Measurement> time = {};     ///< None for a wrong result, or in a case that is not timed.
  std::optional<double> kiln_speedup = {};  ///< Over this variant, of the one that is named next.
  std::string rival = kKiln;
  double done_flops = flops;
  /// Of a launch that only reads and writes as this row does, and took turns with it.
  double streaming_bytes_per_second = 0;
  /// The longer of its time at that rate and at the library's rate of products. Several launches have none,
  /// since they pass data through the caches.
  std::optional<double> roof_seconds = {};

  /// The same from run to run, and unique in one.
  std::string key() const;
};

/// The cases of one precision that have something selected, once the selftest has passed their kernels.
std::vector<Case> choose_cases(Lab& lab, DType precision, const BenchOptions& options);

/// A row for each selected kernel, and for its whole pass beside the other variants.
std::vector<Row> run_case(const Lab& lab, const Case& chosen, const BenchOptions& options, Timer& timer);

}  // namespace kiln::lab
