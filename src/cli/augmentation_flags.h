#pragma once

#include <string>
#include <vector>

#include "cli/given_flags.h"
#include "kiln/augmentation.h"
#include "kiln/ops.h"

namespace kiln::cli {

/// The group points into this object.
class AugmentationFlags {
 public:
  FlagGroup group();

  /// Whether the flags name or describe a random crop that cuts parts of the image out.
  bool ask_for_cuts() const;

  /// Throws what `resolve` would for --aa, before the data is opened.
  void check() const { policy(); }
  /// Warns of each flag that was given to no effect. Throws UsageError.
  data::Augmentation resolve(const data::Source& train, const data::Preprocessing& preprocessing,
                             const Normalization& normalization = {}) const;

 private:
  data::Crop crop_for(const data::Source& train, const data::Preprocessing& preprocessing) const;
  std::shared_ptr<const data::Policy> policy() const;
  void warn_of_idle_flags(const data::Augmentation& options) const;

  GivenFlags given_;
  data::Augmentation options_;
  bool no_aug_ = false;
  std::string policy_;
  std::string interpolation_;
  std::string crop_ = "auto";
  std::vector<double> scale_;
  std::vector<double> ratio_;
  std::string pad_fill_ = "black";
  std::vector<double> jitter_{0};
  std::string erase_mode_ = "pixel";
  std::string erase_noise_ = "normal";
  std::string mixing_mode_ = "batch";
};

}  // namespace kiln::cli
