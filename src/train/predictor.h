#pragma once

#include "train/trained_model.h"

namespace kiln::train {

struct Prediction {
  Finding finding;                 ///< Empty for a bad image, as are the next two.
  std::vector<float> logits = {};  ///< Of a plain classifier.
  std::vector<float> features = {};
  std::string fault = {};  ///< Why the image is bad.
};

/// Passes a source through a model across the ranks, and keeps nothing, so its memory does not grow with the
/// images.
class Predictor {
 public:
  Predictor(const TrainedModel& model, const data::Source& source, data::LoaderOptions loader,
            bool with_features, const Execution& execution);

  /// Of one image; 0 without features.
  size_t feature_count() const;

  /// Every rank calls this together. On the first, `take` gets each image's number and prediction, in order.
  void run(const std::function<void(int64_t, const Prediction&)>& take);

 private:
  Prediction prediction_of(const data::Batch& batch, int sample) const;

  const Task& task_;
  Cluster& cluster_;
  int64_t images_;
  int batch_size_;
  bool with_features_;
  std::unique_ptr<Plan> plan_;
  data::Loader loader_;
};

}  // namespace kiln::train
