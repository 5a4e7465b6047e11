// Learning to count (Noroozi, Pirsiavash and Favaro, 2017): with no labels, a network learns features that
// add up over the parts of an image.
#include "tasks/counting/task.h"

#include "base/check.h"
#include "kiln/counting.h"
#include "kiln/task.h"

namespace kiln::tasks {
namespace {

class Counting : public Task {
 public:
  // The loss pairs images up, and the model sees a quarter of one at a time.
  Counting() : Task({.class_labels = false, .batch_multiple = 2, .image_scale = 2, .takes_any_size = true}) {}

  std::vector<Flag> training_flags() override {
    return {{"--margin", &margin_, "Squared distance that two images' counts are pushed to", {0, 1e9}}};
  }

  std::vector<Flag> model_flags() override {
    return {{"--logits-dim,--logits_dim", &features_, "Features that the network counts", {1, 65536}}};
  }

  void configure(TaskSetup setup) override {
    require(setup.preprocessing.size.is_multiple_of(2),
            "counting cuts an image into quarters, so --img-size or --input-size must be even, not {}",
            to_string(setup.preprocessing.size));
    require(bool(setup.model.forward), "{} gives no single vector of features to count", setup.model.name);
    setup.options.classes = features_;
    Task::configure(std::move(setup));
  }

  data::Dataset open(const data::DatasetOptions& options) override {
    data::DatasetOptions unlabelled = options;
    unlabelled.allow_unlabelled = true;
    return {.train = Task::open(unlabelled).train};
  }

  std::vector<data::Field> fields() const override { return {{DType::int32}}; }

  void prepare(data::Original& original, const data::Sample& sample) const override {
    original.crop(sample.pixels);
    invent(original.random(), sample);
  }

  // One method for all images would let the network tell the reduced view by its artefacts.
  void invent(Random& random, const data::Sample& sample) const override {
    sample.field<Reduction>(0)[0] = static_cast<Reduction>(random.below(kReductionCount));
  }

  Loss loss(const Scope& scope, const TaskInputs& batch) const override {
    // As one batch, the views share the weights and each layer is one launch.
    const Tensor views = counting_views(normalized(batch.images), batch.fields[0]);
    const Tensor counts = setup().model.forward(scope, views, setup().options);
    (scope / "loss").enter();
    const CountingTerms terms = counting_loss(counts, margin_);
    return {terms.loss,
            {{"matching", terms.matching},
             {"hinge", terms.hinge},
             {"reduced_mean", terms.reduced_mean},
             {"tile_mean", terms.tile_mean},
             {"distance_dy_tx", terms.distance_dy_tx},
             {"distance_dx_ty", terms.distance_dx_ty},
             {"distance_dx_dy", terms.distance_dx_dy}}};
  }

 private:
  float margin_ = 10;
  int features_ = 128;
};

}  // namespace

void register_counting() {
  register_task("counting", [] { return std::make_unique<Counting>(); });
}

}  // namespace kiln::tasks
