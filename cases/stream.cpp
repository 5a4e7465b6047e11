#include "kernels/stream.h"

#include "harness/cases.h"
#include "ops/internal.h"

namespace kiln::harness {
namespace {

// A roof that left some of its bytes alone would be too high.
double stream_error(Device& device, DType precision) {
  using K = kernels::StreamBytes;
  Trial trial(device, precision, false);
  const K kernel{.read_count = 1501, .written_count = 301, .updated_count = 703};
  Values marked(4 * kernel.read_count);
  marked.back() = 1;
  const auto feed = [&](const Values& values) {
    return trial.feed({std::ssize(values)}, values, DType::fp32);
  };
  const Tensor read = feed(marked);
  const Tensor written = feed(Values(4 * kernel.written_count));
  const Tensor updated = feed(Values(4 * kernel.updated_count, 3));
  const Tensor seen = feed({0});
  emit(trial.graph(), kernel)
      .reads(&K::read, read)
      .writes(&K::written, written)
      .updates(&K::updated, updated)
      .writes(&K::seen, seen);
  const std::vector<Values> results = trial.run({written * 1, updated / -3, seen * 1});
  double error = 0;
  for (const Values& result : results) error = worse(error, relative_error(result, Values(result.size(), 1)));
  return error;
}

}  // namespace

void stream_cases(Cases& cases) { cases.check_within(1e-6, "stream_bytes", stream_error); }

}  // namespace kiln::harness
