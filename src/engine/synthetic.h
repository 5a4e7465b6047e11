#pragma once

#include <array>

#include "engine/classifier.h"

namespace kiln {

/// A batch of random images and labels in pinned memory, for Classifier::objective.
class SyntheticBatch {
 public:
  /// Holds samples first .. first + batch - 1 of an endless set, so that ranks can take parts of one batch.
  SyntheticBatch(Device& device, const Classifier& classifier, int batch, int64_t first = 0);

  std::array<const void*, 3> inputs() const { return {images_.get(), targets_.get(), mixes_.get()}; }

 private:
  Buffer images_;
  Buffer targets_;
  Buffer mixes_;
};

}  // namespace kiln
