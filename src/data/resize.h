#pragma once

#include <vector>

#include "data/image.h"
#include "data/resize_passes.h"
#include "kiln/augmentation.h"

namespace kiln::data {

/// How many input pixels to either side of its centre an output pixel draws on, at `scale` inputs each.
double filter_radius(Interpolation filter, double scale);

/// Pillow's antialiased resize: the same filters, pass order and 8-bit intermediate. One for each thread.
class Resizer {
 public:
  explicit Resizer(Interpolation filter, const ResizePasses& passes = best_passes())
      : filter_(filter), passes_(passes) {}

  void set_filter(Interpolation filter) { filter_ = filter; }

  /// Scales `box` to fill `to`, mirrored if `flip`. The filter reaches outside the box, but not `from`.
  void resize(ImageView from, Box box, MutableView to, bool flip = false);

 private:
  struct Axis {
    int inputs;
    double start;
    double length;
    int outputs;
    bool reversed;
  };

  void compute_taps(Axis axis, Taps& taps);

  Interpolation filter_;
  ResizePasses passes_;
  std::vector<double> exact_weights_;
  Taps taps_;
  Image narrow_;
};

}  // namespace kiln::data
