#pragma once

#include "data/loader.h"
#include "step/step.h"
#include "train/description.h"
#include "train/fine_tuning.h"
#include "train/growth.h"
#include "train/progress.h"
#include "train/schedule.h"

namespace kiln::train {

struct TrainOptions {
  ModelDescription description;
  std::shared_ptr<Task> task;  ///< With its flags set; `train` configures it from the description.
  data::LoaderOptions loader;  ///< With the batch size of one rank, and the run's seed.
  int epochs = 90;
  /// Images to an epoch, which then runs on from one pass over the data into the next. By default one pass.
  std::optional<int> epoch_size;
  ScheduleOptions schedule;
  int validation_interval = 1;  ///< In epochs. The last one is always validated.
  std::string eval_metric;      ///< The score that picks the best epoch; empty for the task's own goal.
  int patience = 0;             ///< The run ends after so many epochs without a better one; 0 for never.
  Growth growth;
  UpdateOptions update{.weight_decay = 1e-4F};
  /// 0 for a dynamic scale. By default that in fp16, and no scaling otherwise.
  std::optional<double> loss_scale;
  int accumulation = 1;
  bool sync_bn = false;
  bool compress_gradients = false;
  double bucket_mb = 25;
  std::string data_on_device = "auto";  ///< Or "always" or "never".

  FineTuningOptions fine_tuning;
  LayerDecay layer_decay;

  std::string output;
  std::string resume;
  std::string initial_checkpoint;
  std::string warm_start;        ///< A pattern of the tensors to take from it; empty for all.
  bool fine_tune = false;        ///< Whether the head is new even if the stored one fits.
  std::string freeze;            ///< A pattern of the tensors that training leaves alone.
  int64_t checkpoint_steps = 0;  ///< Between checkpoints, besides one each epoch; 0 for none.
  double checkpoint_minutes = 30;
  int checkpoints_kept = 2;

  bool no_monitor = false;    ///< Whether to leave out TensorBoard's events and report.html.
  int64_t log_interval = 50;  ///< In steps; 0 for never.
  int64_t histogram_interval = 1000;
  int64_t tensor_interval = 0;

  Settings settings;  ///< Recorded in args.json and in checkpoints, and compared on resume.
};

}  // namespace kiln::train
