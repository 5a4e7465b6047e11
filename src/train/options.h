#pragma once

#include "data/loader.h"
#include "engine/step.h"
#include "train/model_card.h"
#include "train/progress.h"
#include "train/schedule.h"

namespace kiln::train {

struct TrainOptions {
  ModelCard card;
  data::LoaderOptions loader;  ///< With the batch size of one rank, and the run's seed.
  int epochs = 90;
  std::optional<double> lr;  ///< Used as given,
  double lr_base = 0.1;      ///< or else this, scaled by the global batch over 256.
  ScheduleOptions schedule;
  float smoothing = 0.1F;
  UpdateOptions update{.weight_decay = 1e-4F};
  /// 0 for a dynamic scale. By default that in fp16, and no scaling otherwise.
  std::optional<double> loss_scale;
  int accumulation = 1;
  bool sync_bn = false;
  bool compress_gradients = false;
  double bucket_mb = 25;

  std::string output;
  std::string resume;
  std::string initial_checkpoint;
  int64_t checkpoint_steps = 0;  ///< Between checkpoints, besides one each epoch; 0 for none.
  double checkpoint_minutes = 30;
  int checkpoints_kept = 2;

  Settings settings;  ///< Recorded in args.json and in checkpoints, and compared on resume.
};

}  // namespace kiln::train
