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
  std::span<const int32_t> tags(int64_t index) const override { return whole_->tags(indices_[index]); }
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

/// The images of a source, parted for training and for validation.
struct Parting {
  std::vector<int64_t> kept;
  std::vector<int64_t> held;
};

struct SplitOptions {
  double share = 0;
  int64_t seed = 0;
  /// By "name", an image that a list has several times is never on both sides, and few change sides when
  /// more are added. Otherwise, and for images in memory, the choice is by position.
  std::string by;
};

/// Holds that share of each class out. A class of two images or more keeps at least one on each side.
Parting part_by_class(const Source& source, const SplitOptions& options);

/// Parts the training data so. What was the validation data becomes the `test`.
void hold_out(Dataset& dataset, Parting parting);

/// Some images of `source`, which must outlive it.
Subset subset_of(const Source& source, std::vector<int64_t> indices);

}  // namespace kiln::data
