// What reading one split of a dataset gives, whatever its format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "kiln/data.h"

namespace kiln::data {

/// Labels as the files give them, until `assign_classes` turns them into class indices.
struct Labels {
  static constexpr int32_t kMissing = std::numeric_limits<int32_t>::min();
  static constexpr int32_t kUnreadable = kMissing + 1;  ///< Of a record that will count as a bad image.
  static bool is_known(int32_t value) { return value > kUnreadable; }

  std::vector<int32_t> values;      ///< One for each image.
  std::vector<std::string> names;   ///< If there are any, the values index them; else they are numbers.
  int first_number = 0;             ///< What the format calls the first class.
  std::vector<std::string> legend;  ///< What the numbers stand for, if a file beside the data says.
  bool are_written = false;  ///< In a list, where a name may be any text, and not in the names of folders.
  int32_t last_number = 0;   ///< There are classes up to this one, even if no image has it.
};

class Split : public Source {
 public:
  explicit Split(Labels labels) : labels_(std::move(labels)) {}

  int64_t size() const final { return std::ssize(labels_.values); }
  int32_t label(int64_t index) const final { return labels_.values[index]; }
  Labels& labels() { return labels_; }
  const Labels& labels() const { return labels_; }

  /// The size of the image's record, if it is not a file of its own.
  virtual std::optional<uint64_t> record_bytes(int64_t /*index*/) const { return std::nullopt; }

  /// Where the image's label is written, for a message.
  virtual std::string label_origin(int64_t index) const { return name(index); }
  /// Of the first image that has this one of `labels().names`. Some image must.
  std::string origin_of_name(size_t id) const {
    return label_origin(std::ranges::find(labels_.values, static_cast<int32_t>(id)) - labels_.values.begin());
  }

 private:
  Labels labels_;
};

}  // namespace kiln::data
