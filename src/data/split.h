// What reading one split of a dataset gives, whatever its format.
#pragma once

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
};

class Split : public Source {
 public:
  explicit Split(Labels labels) : labels_(std::move(labels)) {}

  int64_t size() const final { return std::ssize(labels_.values); }
  int32_t label(int64_t index) const final { return labels_.values[index]; }
  Labels& labels() { return labels_; }

  /// Where the image's label is written, for a message.
  virtual std::string label_origin(int64_t index) const { return name(index); }

 private:
  Labels labels_;
};

}  // namespace kiln::data
