#include "engine/fit.h"

#include "base/check.h"
#include "base/log.h"

namespace kiln {

void require_fit(int batch, const std::function<size_t(int batch)>& bytes_for, size_t available) {
  const size_t needed = bytes_for(batch);
  if (needed <= available) return;
  int fits = 1;  // Never tried: batch norm may refuse a batch of one.
  for (int too_large = batch; too_large - fits > 1;) {
    const int middle = fits + (too_large - fits) / 2;
    (bytes_for(middle) <= available ? fits : too_large) = middle;
  }
  fail("a batch of {} needs {} of memory, and {} is free; {}", batch,
       log::format_bytes(static_cast<double>(needed)), log::format_bytes(static_cast<double>(available)),
       fits > 1 ? fmt::format("--batch-size {} fits", fits) : "use a smaller --img-size or model");
}

}  // namespace kiln
