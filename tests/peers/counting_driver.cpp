// One fp32 step of the counting task on the CPU, for test_counting.py.
//
//   counting_driver IN.safetensors OUT.safetensors
//
// IN holds `images` [batch, size, size, 3] from 0 to 255, `methods` [batch], and `alexnet_counter`'s weights.
// Its metadata holds the task's flags, `batch_norm` and `response_norm`. OUT holds `loss`, each term, and
// `gradient.<name>`.
#include "base/console.h"
#include "kiln/counting.h"
#include "step/execution.h"
#include "step/stepper.h"
#include "step/task_graphs.h"
#include "tasks/counting/task.h"
#include "train/checkpoint.h"
#include "train/flat_tensors.h"

namespace kiln::train {
namespace {

io::TensorFile step(io::TensorFile in) {
  const io::StoredTensor images = in.tensors.extract("images").mapped();
  const io::StoredTensor numbers = in.tensors.extract("methods").mapped();
  const auto batch = static_cast<int>(images.shape.at(0));
  tasks::register_counting();
  const std::unique_ptr<Task> task = make_task("counting");
  apply_settings(in.metadata, task->model_flags());
  apply_settings(in.metadata, task->training_flags());
  task->configure({.model = find_model("alexnet_counter"),
                   .options = {.values = {{"batch_norm", in.metadata.at("batch_norm") == "True"},
                                          {"response_norm", in.metadata.at("response_norm") == "True"}}},
                   .preprocessing = {.size = static_cast<int>(images.shape.at(1))}});

  Cluster cluster;
  const Execution execution({.device = "cpu"}, cluster);
  const StepOptions options = execution.step_options();
  const TrainingPrograms programs = compile_training(objective_of(*task, batch), options);
  TrainingState state(*execution.device, programs, options);
  CompiledStep compiled(state, programs, options, false);
  Stepper stepper(compiled);
  state.restore({Checkpoint(std::move(in), "the input").flat(programs.layout)});

  const std::vector<uint8_t> pixels(images.values.begin(), images.values.end());
  const std::vector<int32_t> methods(numbers.values.begin(), numbers.values.end());
  stepper.submit(std::array<const void*, 2>{pixels.data(), methods.data()}, {});
  const StepReport report = stepper.collect().value();

  io::TensorFile out{.tensors = {{"loss", {{}, {report.sums[kLossSlot]}}}}};
  int slot = kFirstMetricSlot;
  for (const Term& term : terms_of(*task, batch, options.trace))
    out.tensors[term.name] = {{}, {report.sums[slot++]}};
  store_tensors(out, "gradient.", programs.layout, compiled.gradients(), Role::affine);
  return out;
}

}  // namespace
}  // namespace kiln::train

int main(int argc, char** argv) {
  try {
    kiln::require(argc == 3, "usage: counting_driver IN.safetensors OUT.safetensors");
    kiln::io::write_safetensors(argv[2], kiln::train::step(kiln::io::read_safetensors(argv[1])));
    return 0;
  } catch (const std::exception& error) {
    kiln::console::line(error.what());
    return 1;
  }
}
