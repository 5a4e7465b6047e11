// The flags of every command that reads images. Each group points into its argument or its owner.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/task_flags.h"
#include "data/classes.h"
#include "data/loader.h"
#include "kiln/dataset.h"

namespace kiln::cli {

enum class Splits { one, both };

/// --data and how to read it; with both splits, --val-data and --num-classes too.
FlagGroup dataset_flags(data::DatasetOptions& options, Splits splits);

/// The same for the `kiln data` commands, which also take the path as a bare argument, and need no labels.
FlagGroup dataset_argument(data::DatasetOptions& options);

Flag workers_flag(int& workers);

/// --workers, --cache-mb and, in training mode, --max-bad-share.
FlagGroup loader_flags(data::LoaderOptions& options);

/// The defaults come from the data or a checkpoint, so they are known only after parsing.
class PreprocessingFlags {
 public:
  FlagGroup group();
  data::Preprocessing over(data::Preprocessing defaults) const;

 private:
  std::optional<int> size_;
  std::optional<int> channels_;
  std::optional<double> crop_pct_;
  std::string interpolation_;
  bool no_exif_ = false;
  int64_t max_pixels_ = data::Preprocessing().max_pixels;
};

class AugmentationFlags {
 public:
  FlagGroup group();
  /// The caller sets `mean_color`. Throws UsageError.
  data::Augmentation resolve(const data::Source& train, const data::Preprocessing& preprocessing) const;

 private:
  data::Augmentation options_;
  bool no_aug_ = false;
  std::string crop_ = "auto";
  std::vector<double> scale_{options_.scale.low, options_.scale.high};
  std::vector<double> ratio_{options_.ratio.low, options_.ratio.high};
  std::string pad_fill_ = "black";
  std::vector<double> jitter_{0};
  std::string erase_mode_ = "pixel";
};

struct TrainingInput {
  std::unique_ptr<Task> task;
  data::Dataset dataset;
  data::LoaderOptions loader;  ///< Its batch size is cut down to the number of images.
};

/// Every flag of training's input, for the commands that run it without a model.
struct TrainingInputFlags {
  data::DatasetOptions dataset;
  data::LoaderOptions loader;
  PreprocessingFlags preprocessing;
  AugmentationFlags augmentation;
  int64_t seed = 0;
  std::shared_ptr<TaskFlags> tasks = std::make_shared<TaskFlags>(TaskFlags::Kinds::model_and_training);

  /// `own` and then the rest.
  std::vector<FlagGroup> groups(FlagGroup own);
  TrainingInput open() const;
};

}  // namespace kiln::cli
