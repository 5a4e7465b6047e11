#include "base/console.h"
#include "cli/commands.h"
#include "cli/execution_flags.h"
#include "cli/json.h"
#include "cuda/cards.h"
#include "cuda/device.h"
#include "graph/print.h"
#include "step/fit.h"
#include "step/scaling.h"
#include "step/update_cost.h"

namespace kiln::cli {
namespace {

// What a real step is expected to reach of its estimate. A slower step hides more communication.
constexpr double kExpectedShareOfEstimate = 0.8;

struct PlanFlags {
  WorkloadFlags workload{.batch = 256};
  std::string precision = "auto";
  std::string target = "h100";
  bool no_fuse = false;
  bool no_fused_engines = false;
  RewriteFlags rewrites;
  bool recompute = false;
  int ranks = 1;
  bool sync_bn = false;
  bool compress = false;
  double bucket_mb = 25;
  Network network;
  std::string graph;
  bool json = false;
};

std::string bytes_text(size_t bytes) { return console::format_bytes(static_cast<double>(bytes)); }

UpdateOptions update_of(const WorkloadFlags& workload) {
  UpdateOptions update;
  workload.configure(update);
  return update;
}

DType precision_on(const cuda::Card& card, const std::string& name) {
  const DType precision = parse_precision(name).value_or(cuda::usual_precision(card.major()));
  cuda::require_precision(precision, card.name, card.major(), card.architecture / 10 % 10);
  return precision;
}

size_t usable_bytes(const cuda::Card& card) {
  return card.memory_bytes - cuda::usual_workspace_bytes(card.memory_bytes) -
         cuda::reserved_bytes(card.memory_bytes);
}

std::vector<std::string> card_keys() {
  std::vector<std::string> keys;
  for (const cuda::Card& card : cuda::kCards) keys.emplace_back(card.key);
  return keys;
}

const cuda::Card& card_of(const PlanFlags& flags) {
  return *std::ranges::find(cuda::kCards, flags.target, &cuda::Card::key);
}

// With `engines`, it is the step of a card on which every fast path has proved right and faster.
StepOptions step_options(const PlanFlags& flags, EngineAdvisor* engines) {
  const int ranks = flags.ranks > 1 ? flags.ranks : 0;
  const cuda::Card& card = card_of(flags);
  const auto prefers = [is_tuned = engines != nullptr](const auto& /*problem*/) { return is_tuned; };
  CompileOptions compile{.fuse = !flags.no_fuse, .recompute = flags.recompute};
  flags.rewrites.apply(compile);
  return {.trace = {.precision = precision_on(card, flags.precision),
                    .target = cuda::target_for(card.major(), flags.no_fused_engines ? nullptr : engines,
                                               prefers, prefers),
                    .sync_bn_ranks = flags.sync_bn ? ranks : 0},
          .compile = compile,
          .update = update_of(flags.workload),
          .ranks = ranks,
          .compress = flags.compress,
          .bucket_bytes = static_cast<size_t>(flags.bucket_mb * (1 << 20))};
}

class Planner {
 public:
  explicit Planner(const PlanFlags& flags)
      : flags_(flags),
        task_(flags.workload.task()),
        card_(card_of(flags)),
        precision_(precision_on(card_, flags.precision)),
        update_(update_of(flags.workload)),
        programs_(compile_if_it_fits()),
        program_(programs_.update) {
    const size_t spare = usable_bytes(card_) - std::min(usable_bytes(card_), programs_.device_bytes());
    convolutions_ = cuda::plan_convolutions(program_, card_, spare);
    for (const Instruction& instruction : program_.instructions) {
      flops_ += instruction.call.flops();
      workspace_traffic_ += 2 * workspace_of(instruction);
      if (instruction.call.flops() > 0 && !instruction.call.is_library_call())
        ++(instruction.call.is_hand_written() ? own_depthwise_ : own_products_);
      if (instruction.stream != Stream::compute) continue;
      seconds_ += card_.seconds(instruction, precision_);
      estimated_seconds_ += estimate(instruction);
      if (instruction.layer != kUpdateLayer) continue;
      update_seconds_ += card_.seconds(instruction, precision_);
      estimated_update_seconds_ += estimate(instruction);
    }
  }

  Json json() const {
    Json steps = Json::array();
    for (const Instruction& instruction : program_.instructions) {
      steps.push_back({{"layer", instruction.layer},
                       {"kernel", instruction.call.name()},
                       {"bytes", instruction.bytes()},
                       {"flops", instruction.call.flops()},
                       {"roofline_seconds", card_.seconds(instruction, precision_)},
                       {"estimated_seconds", estimate(instruction)}});
    }
    const int batch = flags_.workload.batch;
    return {{"launches", program_.instructions.size()},
            {"bytes_per_image", program_.bytes_moved() / batch},
            {"arena_bytes", program_.extent(Region::arena)},
            {"device_bytes", programs_.device_bytes()},
            {"flops_per_image", flops_ / batch},
            {"roofline_images_per_s", batch / seconds_},
            {"estimated_images_per_s", batch / estimated_seconds_},
            {"workspace_bytes_per_image", workspace_traffic_ / batch},
            {"own_products", own_products_},
            {"own_depthwise", own_depthwise_},
            {"convolutions_planned", convolutions_.distinct},
            {"convolutions_without_tensor_cores", convolutions_.without_tensor_cores},
            {"workspace_bytes", convolutions_.workspace_bytes},
            {"fused_convolutions", convolutions_.fused_launches},
            {"update_launches", update_cost_.launches},
            {"update_bytes_per_parameter", update_cost_.bytes_moved},
            {"update_share_of_roofline", update_seconds_ / seconds_},
            {"update_share_of_estimate", estimated_update_seconds_ / estimated_seconds_},
            {"modelled_scaling", scaling()},
            {"steps", steps}};
  }

  void print() const {
    fmt::print("{:<36}{:<30}{:>10}{:>10}{:>10}\n", "layer", "kernel", "MB", "GFLOP", "us");
    for (const Instruction& instruction : program_.instructions) {
      fmt::print("{:<36}{:<30}{:>10.2f}{:>10.2f}{:>10.1f}\n", instruction.layer, instruction.call.name(),
                 1e-6 * static_cast<double>(instruction.bytes()), 1e-9 * instruction.call.flops(),
                 1e6 * estimate(instruction));
    }
    const int batch = flags_.workload.batch;
    fmt::print("\nPlanned, not measured, for {} in {} at batch {}:\n", card_.name, name_of(precision_),
               batch);
    fmt::print("  {} launches; {} and {:.2f} GFLOP an image\n", program_.instructions.size(),
               bytes_text(program_.bytes_moved() / batch), 1e-9 * flops_ / batch);
    fmt::print("  arena {}, {} an image; {} in all\n", bytes_text(program_.extent(Region::arena)),
               bytes_text(program_.extent(Region::arena) / batch), bytes_text(programs_.device_bytes()));
    fmt::print("  the update is {}: {}\n", programs_.kept.names(), update_cost_.description());
    fmt::print("  roofline {:.2f} ms a step, a ceiling of {:.0f} images/s\n", 1e3 * seconds_,
               batch / seconds_);
    fmt::print(
        "  with {} us a launch and {} an image through cuDNN's workspace, {:.2f} ms and {:.0f} images/s\n",
        1e6 * cuda::Card::kLaunchSeconds, bytes_text(workspace_traffic_ / batch), 1e3 * estimated_seconds_,
        batch / estimated_seconds_);
    fmt::print("  the update is {:.1f}% of the roofline, and {:.1f}% of that estimate\n",
               100 * update_seconds_ / seconds_, 100 * estimated_update_seconds_ / estimated_seconds_);
    fmt::print("  cuDNN has a plan for all {} distinct convolutions, within {} of workspace\n",
               convolutions_.distinct, bytes_text(convolutions_.workspace_bytes));
    if (convolutions_.without_tensor_cores > 0)
      fmt::print("  {} of them would use no tensor cores\n", convolutions_.without_tensor_cores);
    if (convolutions_.fused_launches > 0) {
      fmt::print(
          "  {} launches use fused engines, which a card keeps only where they prove right and faster\n",
          convolutions_.fused_launches);
    }
    if (own_products_ > 0)
      fmt::print("  {} are kiln's own products, which must also win on the card; see --no-own-products\n",
                 own_products_);
    if (own_depthwise_ > 0)
      fmt::print("  {} are its depthwise kernels, which must win too; see --no-own-depthwise\n",
                 own_depthwise_);
    if (flags_.ranks == 1) return;
    fmt::print("\nA model of scaling, with ring allreduce and compute at {:.0f}% of that estimate:\n",
               100 * kExpectedShareOfEstimate);
    fmt::print("{:>7}{:>16}{:>14}{:>12}{:>12}\n", "ranks", "allreduce, ms", "exposed, ms", "efficiency",
               "images/s");
    for (const Json& row : scaling()) {
      fmt::print("{:>7}{:>16.2f}{:>14.2f}{:>11.1f}%{:>12.0f}\n", row["ranks"].get<int>(),
                 1e3 * row["communication_seconds"].get<double>(), 1e3 * row["exposed_seconds"].get<double>(),
                 100 * row["efficiency"].get<double>(), row["images_per_s"].get<double>());
    }
  }

 private:
  size_t workspace_of(const Instruction& instruction) const {
    const auto found = convolutions_.workspaces.find(&instruction);
    return found != convolutions_.workspaces.end() ? found->second : 0;
  }

  double estimate(const Instruction& instruction) const {
    return card_.estimated_seconds(instruction, precision_, workspace_of(instruction));
  }

  TrainingPrograms compile_at(int batch, EngineAdvisor* engines = nullptr) const {
    return compile_training(objective_of(*task_, usable_batch(*task_, batch)), step_options(flags_, engines));
  }

  TrainingPrograms compile_if_it_fits() const {
    require_fit(
        flags_.workload.batch, [&](int batch) { return compile_at(batch).device_bytes(); },
        usable_bytes(card_), training_advice(flags_.recompute));
    cuda::PlannedEngines engines(card_);
    return compile_at(flags_.workload.batch, &engines);
  }

  // A row for each power of two, and one for the ranks asked for.
  Json scaling() const {
    const auto seconds_of = [&](const Instruction& instruction) {
      return estimate(instruction) / kExpectedShareOfEstimate;
    };
    Json rows = Json::array();
    for (int power = 2; power / 2 < flags_.ranks; power *= 2) {
      const int ranks = std::min(power, flags_.ranks);
      const ScalingEstimate estimate = estimate_scaling(program_, seconds_of, flags_.network, ranks);
      rows.push_back({{"ranks", ranks},
                      {"communication_seconds", estimate.communication_seconds},
                      {"exposed_seconds", estimate.exposed_seconds},
                      {"efficiency", estimate.efficiency()},
                      {"images_per_s", ranks * flags_.workload.batch / estimate.step_seconds}});
    }
    return rows;
  }

  const PlanFlags& flags_;
  std::unique_ptr<Task> task_;
  const cuda::Card& card_;
  DType precision_;
  UpdateOptions update_;
  TrainingPrograms programs_;
  const Program& program_;
  cuda::ConvolutionPlans convolutions_;
  UpdateCost update_cost_ = update_cost(programs_, update_);
  double seconds_ = 0;
  double estimated_seconds_ = 0;
  double update_seconds_ = 0;
  double estimated_update_seconds_ = 0;
  double flops_ = 0;
  size_t workspace_traffic_ = 0;
  int own_products_ = 0;
  int own_depthwise_ = 0;
};

std::vector<std::string> graph_stages() {
  std::vector<std::string> names{std::string(kTraced)};
  for (const Pass& pass : pipeline({}, {})) names.emplace_back(pass.name);
  return names;
}

void print_graph(const PlanFlags& flags) {
  const std::unique_ptr<Task> task = flags.workload.task();
  cuda::PlannedEngines engines(card_of(flags));
  StepOptions options = step_options(flags, &engines);
  options.compile.observe = [&](std::string_view pass, const Graph& graph) {
    if (pass != flags.graph) return;
    flags.json ? print_json({{"pass", pass}, {"graph", to_string(graph)}})
               : fmt::print("{}", to_string(graph));
  };
  compile_training(objective_of(*task, usable_batch(*task, flags.workload.batch)), options);
}

int plan(const PlanFlags& flags) {
  if (!flags.graph.empty()) {
    print_graph(flags);
    return 0;
  }
  const Planner planner(flags);
  flags.json ? print_json(planner.json()) : planner.print();
  return 0;
}

}  // namespace

Command plan_command() {
  const auto flags = std::make_shared<PlanFlags>();
  Network& network = flags->network;
  return {.name = "plan",
          .summary = "List a CUDA training step's launches, bytes and roofline; needs no GPU",
          .example = "kiln plan --model resnet50 -b 256 --precision bf16 --target h100 --ranks 64",
          .groups = {flags->workload.group(),
                     flags->workload.optimizer.group(),
                     {"Plan",
                      {{"--precision",
                        &flags->precision,
                        "Of activations; auto is the card's usual one",
                        {},
                        {"auto", "fp32", "bf16", "fp16"}},
                       {"--target", &flags->target, "The card to plan for", {}, card_keys()},
                       {"--no-fuse", &flags->no_fuse, "Every op as its own kernel"},
                       {"--no-fused-engines", &flags->no_fused_engines, "As in 'kiln train'"},
                       flags->rewrites.gram_tail_flag(),
                       flags->rewrites.own_products_flag(),
                       flags->rewrites.own_depthwise_flag(),
                       {"--recompute", &flags->recompute, "As in 'kiln train'"},
                       {.names = "--graph",
                        .target = &flags->graph,
                        .help = "Print the graph instead, as traced or after this pass",
                        .choices = graph_stages(),
                        .if_bare = std::string(kTraced)},
                       json_flag(flags->json)}},
                     {"Scaling model",
                      {{"--ranks", &flags->ranks, "Estimate scaling up to this many GPUs", {1, 1024}},
                       {"--gpus-per-node", &network.gpus_per_node, "GPUs on a host", {1, 1024}},
                       {"--node-bandwidth",
                        &network.node_gb_per_s,
                        "Bus bandwidth within a host, in GB/s",
                        {1e-3, 1e6}},
                       {"--network-bandwidth",
                        &network.network_gb_per_s,
                        "A host's total network bandwidth, in GB/s",
                        {1e-3, 1e6}},
                       {"--node-latency-us", &network.node_hop_us, "Of a hop within a host", {0, 1e6}},
                       {"--network-latency-us", &network.network_hop_us, "Of a hop between hosts", {0, 1e6}},
                       {"--bucket-mb", &flags->bucket_mb, "As in 'kiln train'", {1e-3, 1e5}},
                       {"--sync-bn", &flags->sync_bn, "As in 'kiln train'"},
                       {"--grad-compression", &flags->compress, "As in 'kiln train'"}}}},
          .run = [flags] { return plan(*flags); }};
}

}  // namespace kiln::cli
