#include "data/inspect.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "data/decoder.h"
#include "data/workers.h"
#include "kiln/error.h"

namespace kiln::data {

std::vector<BadImage> find_bad_images(const Source& source, const Preprocessing& options, int workers) {
  std::deque<Decoder> decoders;
  for (int i = 0; i < workers; ++i) decoders.emplace_back(options);
  std::mutex mutex;
  std::vector<BadImage> bad;
  parallel_for(source.size(), workers, [&](int worker, int64_t index) {
    try {
      decoders[worker].open(source, index);
      decoders[worker].decode_all();
    } catch (const Error& error) {
      const std::scoped_lock lock(mutex);
      bad.push_back({index, error.what()});
    }
  });
  std::ranges::sort(bad, {}, &BadImage::index);
  return bad;
}

}  // namespace kiln::data
