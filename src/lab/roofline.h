#pragma once

#include "lab/bench.h"

namespace kiln::lab {

/// An SVG of the timed rows under their roofs. Convolutions and products are drawn by arithmetic intensity.
/// The other kernels' arithmetic is not counted, so they are drawn by bandwidth against size.
std::string roofline_svg(const std::vector<Row>& rows, const std::string& title, double copy_bytes_per_second,
                         const std::map<DType, double>& product_flops_per_second);

}  // namespace kiln::lab
