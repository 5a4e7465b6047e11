// TensorBoard's event files.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "kiln/image.h"

namespace kiln::report {

/// Equal bins from `min` to `max`.
struct Distribution {
  double min;
  double max;
  double sum;
  double sum_of_squares;
  std::vector<double> counts;
};

/// The values of one step.
class Summary {
 public:
  void scalar(std::string_view tag, double value);
  void histogram(std::string_view tag, const Distribution& distribution);
  void image(std::string_view tag, data::ImageView pixels);
  /// Shown as it is, and not as Markdown.
  void text(std::string_view tag, std::string_view text);

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// A new file in a folder of events. A failure throws an Error that names it, and costs that event alone.
class EventFile {
 public:
  /// Tells readers to drop what the folder's older files hold from `first_step` on.
  EventFile(const std::filesystem::path& folder, int64_t first_step);

  bool is_first() const { return is_first_; }
  void write(int64_t step, const Summary& summary);

 private:
  void write_event(int64_t step, int field, std::string_view content);

  std::filesystem::path path_;
  bool is_first_ = true;
  std::ofstream file_;
  size_t whole_bytes_ = 0;
};

}  // namespace kiln::report
