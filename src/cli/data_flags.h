// The flags of every command that reads images. Each group points into its argument or its owner.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/augmentation_flags.h"
#include "cli/given_flags.h"
#include "cli/size_flags.h"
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

/// --workers, --cache-mb and, in training mode, those of the bad images and the order.
FlagGroup loader_flags(data::LoaderOptions& options);

/// The defaults come from the data or a checkpoint, so they are known only after parsing.
class PreprocessingFlags {
 public:
  FlagGroup group();
  data::Preprocessing over(data::Preprocessing defaults) const;
  /// For a command that only decodes. It warns of the flags that describe more than that.
  data::Preprocessing for_decoding() const;
  void warn_of_idle_flags(const Task& task) const;

  // If they were given.
  std::optional<data::CropMode> crop_mode() const;
  std::optional<data::Alpha> alpha() const;

 private:
  GivenFlags given_;
  SizeFlags size_;
  std::optional<int> channels_;
  std::optional<double> crop_pct_;
  std::string crop_mode_;
  std::string interpolation_;
  std::string alpha_;
  bool no_exif_ = false;
  int64_t max_pixels_ = data::Preprocessing().max_pixels;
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
