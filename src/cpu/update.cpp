#include "cpu/update.h"

#include <numeric>

namespace kiln::cpu {

void run(const kernels::CheckGradients& k) {
  constexpr int kSize = kernels::kChunkSize;
  const int64_t chunks = k.count / kSize;
  const int64_t parts =
      std::min<int64_t>(kernels::ceil_div(k.count, kTile), kernels::CheckGradients::kMaxPartials);
  const float loss_scale = k.state->loss_scale;
  parallel_for(parts, [&](int64_t part) {
    float sums[kSize] = {};
    for (int64_t chunk = chunks * part / parts; chunk < chunks * (part + 1) / parts; ++chunk) {
      const float factor = k.norm_factor(chunk * kSize, loss_scale);
      const float* gradients = k.gradients + chunk * kSize;
      for (int i = 0; i < kSize; ++i) sums[i] += (gradients[i] * factor) * (gradients[i] * factor);
    }
    k.partials[part] = std::accumulate(sums, sums + kSize, 0.0F);
  });
  k.decide(std::accumulate(k.partials, k.partials + parts, 0.0F));
}

void run(const kernels::Update<Sgd>& k) { run_update(k); }

}  // namespace kiln::cpu
