// Trains given batches from given weights in fp32 on the CPU, for the tests that compare kiln with PyTorch.
//
//   step_driver MODEL IN.safetensors OUT.safetensors
//
// IN holds the weights under timm's names, `images` [steps, batch, size, size, 3] from 0 to 255, and `labels`
// [steps, batch]; its metadata has `classes`, `lr`, `weight_decay` and `smoothing`, and may have
// `leaky_slope`. There is no dropout. OUT holds the first batch's `logits` in inference before any step,
// `losses`, and for each step `<step>.gradient.<name>` and, as they are after it, `<step>.weight.<name>`.
#include "base/console.h"
#include "harness/classifier.h"
#include "kiln/batch.h"
#include "step/execution.h"
#include "step/stepper.h"
#include "tensor_train/tensor_train.h"
#include "train/checkpoint.h"
#include "train/flat_tensors.h"

namespace kiln::train {
namespace {

Tensor small_tensor_train(const Scope& s, Tensor x, const ModelOptions&) {
  return TensorTrainDense{.factors = {{4, 2}, {16, 1}, {3, 5}}, .rank = 3}(s, x);
}

io::TensorFile train_steps(const std::string& model, const io::TensorFile& in) {
  const auto setting = [&](const char* key) { return std::stof(in.metadata.at(key)); };
  const io::StoredTensor& images = in.tensors.at("images");
  const std::vector<float>& labels = in.tensors.at("labels").values;
  const auto batch = static_cast<int>(images.shape.at(1));
  Classifier classifier{find_model(model),
                        {.classes = static_cast<int>(setting("classes"))},
                        static_cast<int>(images.shape.at(2))};
  for (const ModelOption& option : classifier.model.options) {
    if (option.name == "drop_rate") classifier.options.values[option.name] = 0.0;
    if (option.name == "leaky_slope" && in.metadata.contains(option.name))
      classifier.options.values[option.name] = setting("leaky_slope");
  }

  Cluster cluster;
  const Execution execution({.device = "cpu"}, cluster);
  StepOptions options = execution.step_options();
  options.update.weight_decay = setting("weight_decay");
  const TrainingPrograms programs =
      compile_training(classifier.objective(batch, setting("smoothing")), options);
  TrainingState state(*execution.device, programs, options);
  CompiledStep compiled(state, programs, options, false);
  Stepper stepper(compiled);
  io::TensorFile weights = in;
  weights.tensors.erase("images");
  weights.tensors.erase("labels");
  state.restore({Checkpoint(std::move(weights), "the input").flat(programs.layout)});

  io::TensorFile out;
  io::StoredTensor& losses = out.tensors["losses"] = {{images.shape[0]}, {}};
  const std::vector<uint8_t> pixels(images.values.begin(), images.values.end());
  const std::unique_ptr<Plan> inference = compiled.inference_plan(
      compile_inference(classifier.logits(batch), programs.layout, options.trace, options.compile),
      state.weights());
  inference->submit(std::array<const void*, 1>{pixels.data()});
  inference->collect();
  const std::span<const float> logits = inference->output<float>(0);
  out.tensors["logits"] = {{batch, classifier.options.classes}, {logits.begin(), logits.end()}};

  const std::vector<ImageMix> mixes(batch);
  for (int64_t step = 0; step < images.shape[0]; ++step) {
    std::vector<ClassTarget> targets(batch);
    for (int i = 0; i < batch; ++i) targets[i].label = static_cast<int32_t>(labels.at(step * batch + i));
    const uint8_t* first_pixel = &pixels[step * pixels.size() / images.shape[0]];
    stepper.submit(std::array<const void*, 3>{first_pixel, targets.data(), mixes.data()},
                   {.lr = setting("lr")});
    losses.values.push_back(stepper.collect().value().sums[kLossSlot]);
    store_tensors(out, fmt::format("{}.gradient.", step), programs.layout, compiled.gradients(),
                  Role::affine);
    store_tensors(out, fmt::format("{}.weight.", step), programs.layout, state.weights().download());
  }
  return out;
}

}  // namespace
}  // namespace kiln::train

int main(int argc, char** argv) {
  try {
    kiln::require(argc == 4, "usage: step_driver MODEL IN.safetensors OUT.safetensors");
    kiln::register_model("tensor_train", {kiln::train::small_tensor_train});
    kiln::io::write_safetensors(argv[3],
                                kiln::train::train_steps(argv[1], kiln::io::read_safetensors(argv[2])));
    return 0;
  } catch (const std::exception& error) {
    kiln::console::line(error.what());
    return 1;
  }
}
