#include "data/survey.h"

#include <algorithm>
#include <mutex>

#include "data/decoder.h"
#include "data/permutation.h"
#include "data/workers.h"
#include "kiln/error.h"

namespace kiln::data {

Survey survey(const Source& source, const Preprocessing& options, int workers) {
  constexpr int64_t kImages = 100;
  // Even steps could fall in with a pattern in the set's order.
  const Permutation order(source.size(), Random(0, RandomUse::shuffle));
  Survey found;
  std::mutex mutex;
  parallel_for(std::min(kImages, source.size()), choose_workers(workers), [&](int /*worker*/, int64_t i) {
    Decoder decoder(options);
    try {
      decoder.open(source, order[i]);
    } catch (const Error&) {
      return;
    }
    const double width = decoder.size().width / options.size.aspect();
    const double height = decoder.size().height;
    const std::scoped_lock lock(mutex);
    ++found.images;
    found.elongated += std::max(width, height) > Survey::kElongation * std::min(width, height) ? 1 : 0;
    found.transparent += decoder.has_transparency() ? 1 : 0;
  });
  return found;
}

}  // namespace kiln::data
