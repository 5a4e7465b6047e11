#include "train/predictor.h"

#include <deque>

#include "train/packing.h"

namespace kiln::train {
namespace {

data::LoaderOptions for_prediction(data::LoaderOptions options, const TrainedModel& model, int batch_size) {
  options.mode = data::Mode::evaluation;
  options.preprocessing = model.description.preprocessing;
  options.batch_size = batch_size;
  options.cache_mb = 0;
  options.takes_turns = true;
  return options;
}

void for_each_part(auto& prediction, const auto& visit) {
  visit(prediction.finding);
  visit(prediction.logits);
  visit(prediction.features);
  visit(prediction.fault);
}

}  // namespace

Predictor::Predictor(const TrainedModel& model, const data::Source& source, data::LoaderOptions loader,
                     bool with_features, const Execution& execution)
    : task_(*model.task),
      cluster_(execution.cluster),
      images_(source.size()),
      batch_size_(static_cast<int>(std::min<int64_t>(loader.batch_size, images_))),
      with_features_(with_features),
      plan_(plan_outputs(task_, model.weights, batch_size_, execution, with_features)),
      loader_(source,
              for_execution(for_prediction(std::move(loader), model, batch_size_), task_, execution)) {}

size_t Predictor::feature_count() const {
  return with_features_ ? plan_->program().outputs.back().bytes / sizeof(float) / batch_size_ : 0;
}

Prediction Predictor::prediction_of(const data::Batch& batch, int sample) const {
  if (batch.was_bad[sample] != 0) return {.fault = batch.faults[sample]};
  std::vector<std::span<const float>> outputs = outputs_of_sample(*plan_, sample, batch_size_);
  Prediction prediction;
  if (with_features_) {
    prediction.features.assign(outputs.back().begin(), outputs.back().end());
    outputs.pop_back();
  }
  if (task_.traits().is_plain_classifier) prediction.logits.assign(outputs[0].begin(), outputs[0].end());
  prediction.finding = task_.interpret(outputs, batch.samples[sample]);
  return prediction;
}

void Predictor::run(const std::function<void(int64_t, const Prediction&)>& take) {
  std::deque<data::Batch> in_flight;
  int64_t submitted = 0;
  loader_.start();
  for (int64_t taken = 0; taken < images_;) {
    for (; submitted < loader_.steps_per_epoch() && in_flight.size() < Plan::kMaxInFlight; ++submitted)
      plan_->submit(in_flight.emplace_back(loader_.next()).buffer->addresses().first(1));

    std::string packed;
    if (!in_flight.empty()) {
      plan_->collect();
      for (int sample = 0; sample < in_flight.front().count(); ++sample) {
        const Prediction own = prediction_of(in_flight.front(), sample);
        for_each_part(own, [&](const auto& part) { pack(part, packed); });
      }
      in_flight.pop_front();
    }
    for (const std::string& bytes : cluster_.gather(packed)) {
      for (std::string_view rest = bytes; !rest.empty(); ++taken) {
        Prediction prediction;
        for_each_part(prediction, [&](auto& part) { unpack(rest, part); });
        if (cluster_.is_root()) take(taken, prediction);
      }
    }
  }
}

}  // namespace kiln::train
