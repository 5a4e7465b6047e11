#pragma once

#include "kiln/dataset.h"

namespace kiln::data {

/// Some of a source's images, numbered anew.
class Subset : public Source {
 public:
  Subset(std::shared_ptr<const Source> whole, std::vector<int64_t> indices)
      : whole_(std::move(whole)), indices_(std::move(indices)) {}

  const Source& whole() const { return *whole_; }
  int64_t in_whole(int64_t index) const { return indices_[index]; }

  int64_t size() const override { return std::ssize(indices_); }
  int32_t label(int64_t index) const override { return whole_->label(indices_[index]); }
  std::string name(int64_t index) const override { return whole_->name(indices_[index]); }
  std::string_view read(int64_t index, std::string& buffer) const override {
    return whole_->read(indices_[index], buffer);
  }
  std::vector<ObjectBox> boxes(int64_t index) const override { return whole_->boxes(indices_[index]); }
  std::optional<Size> stated_size(int64_t index) const override {
    return whole_->stated_size(indices_[index]);
  }
  std::optional<uint64_t> annotations_hash() const override { return whole_->annotations_hash(); }
  std::optional<ImageShape> raw_shape() const override { return whole_->raw_shape(); }

 private:
  std::shared_ptr<const Source> whole_;
  std::vector<int64_t> indices_;
};

/// Up to `count` images, evenly spaced. `source` must outlive it.
Subset spread_over(const Source& source, int64_t count);

/// Moves that share of each class from training to validation, and what was the validation data to `test`. A
/// class of two images or more keeps at least one on each side.
void hold_out(Dataset& dataset, double share, uint64_t seed);

}  // namespace kiln::data
