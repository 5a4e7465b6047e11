#include "cli/execution_flags.h"

#include "base/environment.h"
#include "data/classes.h"
#include "model/options.h"

namespace kiln::cli {

Flag json_flag(bool& json) { return {"--json", &json, "Print the result as JSON"}; }

Flag device_flag(std::string& device) {
  return {"--device", &device, "auto takes a GPU if there is one", {}, {"auto", "cuda", "cpu"}};
}

Flag timeout_flag(double& seconds) {
  return {"--timeout", &seconds, "Seconds to wait for another rank before ending the job", {.min = 1}};
}

Flag tune_seconds_flag(double& seconds) {
  return {
      "--tune-seconds", &seconds, "Time for trying cuDNN's engines, the costliest layers first", {.min = 0}};
}

Flag explain_engines_flag(bool& explain) {
  return {"--explain-engines", &explain,
          "Print which of cuDNN's engines won, and why each other was declined"};
}

Flag RewriteFlags::gram_tail_flag() {
  return {"--gram-tail",
          &gram_tail_,
          "Take a widening 1x1 convolution's batch norm from its input; auto is where that pays",
          {},
          {"auto", "always", "never"}};
}

Flag RewriteFlags::own_products_flag() {
  return {"--no-own-products", &no_own_products_, "Leave every 1x1 convolution to the libraries"};
}

Flag RewriteFlags::own_depthwise_flag() {
  return {"--no-own-depthwise", &no_own_depthwise_, "Leave every depthwise convolution to the libraries"};
}

void RewriteFlags::apply(CompileOptions& options) const {
  if (gram_tail_ != "auto") options.gram_tails = gram_tail_ == "always" ? Choice::always : Choice::never;
  if (no_own_products_) options.own_products = Choice::never;
  if (no_own_depthwise_) options.own_depthwise = Choice::never;
}

std::optional<DType> parse_precision(const std::string& name) {
  for (const DType precision : kPrecisions) {
    if (name_of(precision) == name) return precision;
  }
  return std::nullopt;
}

FlagGroup ExecutionFlags::group() {
  return {
      "Device",
      {device_flag(options_.device),
       {"--precision",
        &precision_,
        "Of activations; auto is bf16 on a GPU (fp16 before sm_80), and fp32 on the CPU",
        {},
        {"auto", "fp32", "bf16", "fp16"}},
       {"--threads",
        &options_.device_options.threads,
        "CPU back end's threads per rank; 0 is its share of the cores",
        {0, 4096}},
       {"--deterministic", &options_.device_options.deterministic,
        "Repeat bit for bit on a GPU, as the CPU always does"},
       {"--no-tf32", &no_tf32_, "Compute fp32 products in full fp32 on a GPU"},
       {"--no-cuda-graph", &no_graph_, "Launch each kernel from the host"},
       {"--recompute,--grad-checkpointing", &options_.compile.recompute,
        "Train in less memory, by running most of forward again during backward"},
       {"--wgrad-stream", &options_.compile.side_stream, "Run filter gradients on a second GPU stream"},
       timeout_flag(timeout_seconds_),
       tune_seconds_flag(options_.device_options.tune_seconds),
       explain_engines_flag(options_.device_options.explain_engines),
       {"--no-fused-engines", &no_fused_engines_, "Do not try cuDNN's fused engines"},
       rewrites_.gram_tail_flag(),
       rewrites_.own_products_flag(),
       rewrites_.own_depthwise_flag(),
       {"--no-engine-cache", &no_engine_cache_, "Time cuDNN's engines afresh, and leave ~/.cache/kiln alone"},
       {"--no-fuse", &no_fuse_, "Debugging: run every op as its own kernel"},
       {"--no-arena-reuse", &no_reuse_, "Debugging: give every tensor its own memory"},
       {"--poison", &options_.compile.poison, "Debugging: fill tensors with NaN after their last use"}}};
}

Execution ExecutionFlags::open() const {
  ExecutionOptions options = options_;
  options.precision = parse_precision(precision_);
  options.device_options.tf32 = !no_tf32_;
  options.device_options.fused_engines = !no_fused_engines_;
  if (!no_engine_cache_) options.device_options.engine_cache = cache_home() / "kiln";
  options.capture = options.device_options.capture = !no_graph_;
  options.compile.fuse = !no_fuse_;
  options.compile.reuse_memory = !no_reuse_;
  rewrites_.apply(options.compile);
  return {options, join()};
}

FlagGroup WorkloadFlags::group() {
  FlagGroup group{"Workload",
                  {{.names = "--model", .target = &model, .help = "See 'kiln models'", .required = true},
                   tasks->choice_flag(),
                   {"-b,--batch-size", &batch, "Images per rank", kBatchRange},
                   image_size.side_flag("the input [the model's usual one]"),
                   image_size.shape_flag("the input"),
                   {"--in-chans", &channels, "Channels of the input [3]", {1, 3}},
                   {"--num-classes", &classes, "Outputs [the model's usual number]", {1, 1'000'000}},
                   {"--drop-path", &drop_path, "As in 'kiln train'", {0, 0.99}},
                   {"--no-ema", &no_average, "Leave the EMA out of the update"}}};
  for (const FlagGroup& own : tasks->groups())
    group.flags.insert(group.flags.end(), own.flags.begin(), own.flags.end());
  return group;
}

TaskSetup WorkloadFlags::setup() const {
  const Model found = find_model(model);
  const int outputs = classes.value_or(found.default_classes);
  ModelOptions options = options_for_timing(found, outputs);
  if (drop_path) {
    if (find_option(found, "drop_path_rate") == nullptr)
      throw UsageError(fmt::format("--drop-path is not an option of {}", found.name));
    options.values["drop_path_rate"] = *drop_path;
  }
  return {.model = found,
          .options = options,
          .preprocessing = {.size = image_size.size().value_or(found.default_image_size),
                            .channels = channels.value_or(image_size.channels().value_or(3))},
          .classes = data::numbered_classes(outputs)};
}

std::unique_ptr<Task> WorkloadFlags::task() const {
  std::unique_ptr<Task> made = tasks->make(tasks->name_for(find_model(model)));
  TaskSetup own = setup();
  image_size.warn_of_idle_flags(channels);
  if (!image_size.size()) own.preprocessing.size = own.preprocessing.size * made->traits().image_scale;
  made->configure(std::move(own));
  check_batch(*made, batch);
  return made;
}

void WorkloadFlags::configure(UpdateOptions& update) const {
  const kernels::LossScalePolicy loss_scale = update.loss_scale;
  update = OptimizerFlags(optimizer).resolve();
  update.loss_scale = loss_scale;
  if (no_average) update.average_decay = 0;
}

}  // namespace kiln::cli
