#include "train/schedule.h"

#include <cmath>
#include <numbers>

namespace kiln::train {

double Schedule::operator()(int64_t step) const {
  const double epoch = static_cast<double>(step) / static_cast<double>(steps_per_epoch);
  const double warmup = options.warmup_epochs;
  if (epoch < warmup) return std::lerp(options.warmup_lr, peak, epoch / warmup);
  if (options.kind == "step")
    return peak * std::pow(options.decay_rate, std::floor(epoch / options.decay_epochs));
  if (options.kind == "constant") return peak;
  return std::lerp(options.min_lr, peak,
                   (1 + std::cos(std::numbers::pi * (epoch - warmup) / (epochs - warmup))) / 2);
}

}  // namespace kiln::train
