#include "ops/primitives/response_norm.h"

#include "cpu/tile.h"

namespace kiln {

Tensor local_response_norm(Tensor x, const ResponseNormOptions& options) {
  constexpr int kMaxChannels = 2048;
  check_image("local_response_norm", x);
  x.graph().check(x.channels() <= kMaxChannels, "local_response_norm takes up to {} channels, not {}",
                  kMaxChannels, x.channels());
  x.graph().check(options.window > 0 && options.window % 2 == 1 && options.k > 0 && options.alpha >= 0,
                  "local_response_norm takes an odd window, a positive k and an alpha from 0 up");
  const kernels::ResponseWindow window{.dtype = x.dtype(),
                                       .rows = elements(x.shape()) / x.channels(),
                                       .channels = x.channels(),
                                       .radius = options.window / 2,
                                       .alpha = options.alpha,
                                       .beta = options.beta,
                                       .k = options.k};
  return record(ops::ResponseNorm{x, like(x), window}).y;
}

}  // namespace kiln

// The CPU's loops. A pixel's channels fit in one tile; the op sees to that.
namespace kiln::kernels {

using namespace cpu;

void run(const ResponseNorm& k) {
  const ResponseWindow& window = k.window;
  parallel_for(window.rows, [&](int64_t row) {
    const int64_t first = row * window.channels;
    TileReader read(window.dtype, k.x);
    const float* x = read(first, window.channels);
    TileWriter(window.dtype, k.y).each(first, window.channels, [&](int c) {
      return x[c] * window.gain(window.energy(c, [&](int each) { return x[each]; }));
    });
  });
}

void run(const ResponseNormGradient& k) {
  const ResponseWindow& window = k.window;
  parallel_for(window.rows, [&](int64_t row) {
    const int64_t first = row * window.channels;
    TileReader read_x(window.dtype, k.x);
    TileReader read_dy(window.dtype, k.dy);
    const float* x = read_x(first, window.channels);
    const float* dy = read_dy(first, window.channels);
    float energies[kTile];
    float pulls[kTile];
    for (int c = 0; c < window.channels; ++c) {
      energies[c] = window.energy(c, [&](int each) { return x[each]; });
      pulls[c] = window.pull(x[c], dy[c], energies[c]);
    }
    TileWriter(window.dtype, k.dx).each(first, window.channels, [&](int c) {
      return dy[c] * window.gain(energies[c]) + x[c] * window.sum(c, [&](int each) { return pulls[each]; });
    });
  });
}

}  // namespace kiln::kernels
