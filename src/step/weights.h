#pragma once

#include <span>

#include "runtime/program.h"

namespace kiln {

/// The first `count` elements of a buffer of fp32, bf16 or fp16.
std::vector<float> download(Device& device, const Buffer& buffer, DType dtype, size_t count);

/// A flat fp32 buffer of weights on a device, and the 16-bit copy that convolutions read.
class Weights {
 public:
  /// `half` may be null; a 16-bit precision then gets a buffer of its own.
  Weights(Device& device, DType precision, int64_t size, Buffer master, Buffer half = nullptr);

  void upload(std::span<const float> values);
  std::vector<float> download() const { return kiln::download(*device_, master_, DType::fp32, size_); }
  /// Makes the 16-bit copy current. The update does this for the live weights, but not for their EMA.
  void refresh();

  /// Tells the plans that watch `revision` that the weights have changed, or are about to.
  void mark_changed() { ++*revision_; }
  Revision revision() const { return revision_; }

  /// What a forward pass over these weights binds.
  Regions regions() const { return {{Region::weights, master_}, {Region::half_weights, half_}}; }

 private:
  Device* device_;
  DType precision_;
  int64_t size_;
  Buffer master_;
  Buffer half_;
  std::shared_ptr<uint64_t> revision_ = std::make_shared<uint64_t>();
};

}  // namespace kiln
