#pragma once

#include "data/batch_buffer.h"
#include "step/task_graphs.h"

namespace kiln {

/// A training batch of random images, labels and fields, in pinned memory.
class SyntheticBatch {
 public:
  /// Holds samples first .. first + batch - 1 of an endless set, so that ranks can take parts of one batch.
  SyntheticBatch(Device& device, const Task& task, int batch, int64_t first = 0);

  std::span<const void* const> inputs() const { return buffer_.addresses(); }

 private:
  data::BatchBuffer buffer_;
};

}  // namespace kiln
