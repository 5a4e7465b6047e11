#pragma once

#include "data/loader.h"
#include "kiln/task.h"

namespace kiln {

/// `options`, with samples made by `task`, which must outlive the loader.
inline data::LoaderOptions for_task(data::LoaderOptions options, const Task& task) {
  if (options.mode == data::Mode::training) task.check(options.augmentation);
  options.fields = task.fields();
  options.prepare = [&task](data::Original& original, const data::Sample& sample) {
    task.prepare(original, sample);
  };
  return options;
}

}  // namespace kiln
