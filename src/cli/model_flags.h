// The flags that name a trained model, or describe one. Each group points into its owner.
#pragma once

#include "cli/data_flags.h"
#include "cli/option_flags.h"
#include "cli/task_flags.h"
#include "train/trained_model.h"

namespace kiln::cli {

/// What a ModelDescription holds. The defaults come from the data or a checkpoint, so are known only after
/// parsing.
class DescriptionFlags {
 public:
  explicit DescriptionFlags(OptionFlags::Kinds kinds) : options_(kinds) {}

  FlagGroup preprocessing_group();
  FlagGroup model_group();
  /// Only training can measure what this may ask for.
  Flag normalize_flag();

  const PreprocessingFlags& preprocessing() const { return preprocessing_; }
  const OptionFlags& options() const { return options_; }
  void apply(ModelDescription& description) const;
  void warn_of_idle_flags(const ModelDescription& description, const Task& task) const;

 private:
  GivenFlags given_;
  PreprocessingFlags preprocessing_;
  std::vector<double> mean_;
  std::vector<double> deviation_;
  std::string normalize_;
  std::optional<double> bn_epsilon_;
  OptionFlags options_;
};

class CheckpointFlags {
 public:
  enum class Use {
    scoring,  ///< At the validation size, or timm's test size.
    serving,  ///< At the size that earned a run its score. timm serves its weights at their training size.
    storing,  ///< With both sizes.
  };

  FlagGroup model_group();
  FlagGroup preprocessing_group() { return description_.preprocessing_group(); }
  const std::vector<FlagGroup>& task_groups() const { return tasks_.groups(); }
  /// --use-train-size.
  Flag train_size_flag();

  /// --class-map, for a command that only shows the classes' names.
  Flag class_names_flag();

  /// Empty with --pretrained.
  const std::string& path() const { return options_.checkpoint; }
  /// Every rank calls this together.
  train::TrainedModel load(Cluster& cluster, Use use) const;

 private:
  train::TrainedModelOptions options_;
  bool is_pretrained_ = false;
  bool use_ema_ = false;
  bool no_ema_ = false;
  DescriptionFlags description_{OptionFlags::Kinds::stored};
  bool use_train_size_ = false;
  TaskFlags tasks_{TaskFlags::Kinds::model};
};

}  // namespace kiln::cli
