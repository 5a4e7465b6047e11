// A pixel's channels fit in one tile; the op sees to that.
#include "kernels/response_norm.h"

#include "cpu/tile.h"

namespace kiln::cpu {

void run(const kernels::ResponseNorm& k) {
  const kernels::ResponseWindow& window = k.window;
  parallel_for(window.rows, [&](int64_t row) {
    const int64_t first = row * window.channels;
    TileReader read(window.dtype, k.x);
    const float* x = read(first, window.channels);
    TileWriter(window.dtype, k.y).each(first, window.channels, [&](int c) {
      return x[c] * window.gain(window.energy(c, [&](int each) { return x[each]; }));
    });
  });
}

void run(const kernels::ResponseNormGradient& k) {
  const kernels::ResponseWindow& window = k.window;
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

}  // namespace kiln::cpu
