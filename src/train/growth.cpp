#include "train/growth.h"

#include <cmath>

#include "step/task_graphs.h"

namespace kiln::train {

// Each size is a step to compile and engines to choose, so they are few.
std::vector<ImageSize> Growth::smaller_sizes(ImageSize full) const {
  const int step = full.height > 128 ? 32 : full.height > 64 ? 16 : 8;
  std::vector<ImageSize> sizes;
  for (int height = first_height.value_or(full.height); height < full.height; height += step)
    sizes.emplace_back(height, std::max(1, static_cast<int>(std::lround(height * full.aspect()))));
  return sizes;
}

ImageSize Growth::size_in(int epoch, int epochs, ImageSize full) const {
  const std::vector<ImageSize> sizes = smaller_sizes(full);
  const int small = small_epochs(epochs);
  return epoch < small && !sizes.empty() ? sizes[epoch * sizes.size() / small] : full;
}

void Growth::check(const Task& task) const {
  if (!first_height) return;
  const ImageSize full = task.setup().preprocessing.size;
  require(*first_height < full.height, "--grow-from {} is not below the {} that it grows to; see --img-size",
          *first_height, to_string(full));
  const TaskTraits& traits = task.traits();
  require(
      traits.is_plain_classifier && traits.takes_any_size && (task.fields().empty() || traits.is_multi_label),
      "--grow-from needs a classifier, without --aug-splits");
  for (const ImageSize size : smaller_sizes(full)) {
    try {
      Graph graph({.training = true});
      objective_of(task, 2, {}, size)(graph);
      require_trained_weights_fit(task, graph);
    } catch (const Error& error) {
      fail("cannot train at the {} of --grow-from: {}", to_string(size), error.what());
    }
  }
}

}  // namespace kiln::train
