#include "step/fit.h"

#include "base/check.h"
#include "base/console.h"
#include "passes/pipeline.h"

namespace kiln {

size_t require_fit(int batch, const std::function<size_t(int batch)>& bytes_for, size_t available,
                   std::string_view advice) {
  size_t needed = 0;
  const auto obstacle = [&](int size) -> std::string {
    try {
      needed = bytes_for(size);
      if (needed <= available) return "";
      return fmt::format("needs {} of memory, and {} is free",
                         console::format_bytes(static_cast<double>(needed)),
                         console::format_bytes(static_cast<double>(available)));
    } catch (const TensorTooLarge& error) {
      return error.what();
    }
  };
  const std::string reason = obstacle(batch);
  if (reason.empty()) return available - needed;
  int fits = 1;  // Never tried: batch norm may refuse a batch of one.
  for (int too_large = batch; too_large - fits > 1;) {
    const int middle = fits + (too_large - fits) / 2;
    (obstacle(middle).empty() ? fits : too_large) = middle;
  }
  fail("a batch of {} {}; {}{}", batch, reason,
       fits > 1 ? fmt::format("--batch-size {} fits", fits) : "use a smaller --img-size or model",
       reason.starts_with("needs") ? advice : "");
}

}  // namespace kiln
