#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/flag.h"
#include "kiln/image_size.h"

namespace kiln::cli {

/// The two ways to give a size: `--img-size SIDE` and `--input-size C H W`. Each takes the place of the other
/// in a config file or a stored run. The flags point into this object.
class SizeFlags {
 public:
  /// `prefix` goes before both names, as "val-" does.
  explicit SizeFlags(std::string prefix) : prefix_(std::move(prefix)) {}
  SizeFlags() = default;

  /// `of` ends the help of each: "the input [224]".
  Flag side_flag(const std::string& of);
  Flag shape_flag(const std::string& of);

  // If they were given. As in timm, --input-size goes before --img-size.
  std::optional<ImageSize> size() const;
  std::optional<int> channels() const;

  /// Of --img-size, or the channels of --input-size, if they give way to another value.
  void warn_of_idle_flags(std::optional<int> in_chans = {}) const;

 private:
  std::string prefix_;
  std::optional<int> side_;
  std::vector<double> shape_;
};

}  // namespace kiln::cli
