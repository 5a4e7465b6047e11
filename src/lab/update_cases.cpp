#include <algorithm>
#include <array>
#include <cmath>

#include "harness/plain_update.h"
#include "kernels/channelwise.h"
#include "lab/case.h"
#include "ops/internal.h"
#include "passes/pipeline.h"
#include "step/update_cost.h"

namespace kiln::lab {
namespace {

using kernels::ChannelAffine;
using kernels::kChunkSize;

constexpr const char* kPass = "optimizer";
constexpr float kLr = 0.01F;
constexpr float kLossScale = 128;
constexpr float kWeightDecay = 0.01F;
constexpr float kAverageDecay = 0.1F;  // Low enough to hold from the first update.

struct UpdateSetup {
  std::shared_ptr<const ParameterLayout> layout;
  DType precision;
  UpdateOptions options;
  Target target;

  UpdateLayout kept() const {
    return {*layout, options, [](const std::string&) { return true; }};
  }
};

// The passes that a framework without a fused update makes around its rule.
void emit_unfused(Graph& graph, const UpdateSetup& setup, UpdateLayout& kept, Tensor lr) {
  const int64_t count = setup.layout->size();
  const auto flat = [&](Region region, DType dtype = DType::fp32) {
    return graph.at(region, 0, {dtype, {count}});
  };
  graph.set_layer(kPass);
  // Out of place, or each repeat would shrink the gradients further.
  copy_into(flat(Region::gradients), flat(Region::accumulated), 1 / kLossScale);
  UpdateOptions bare = setup.options;
  bare.average_decay = 0;
  bare.loss_scale = {};
  emit_update(graph, *setup.layout, bare, kept, {{lr}});
  if (setup.precision != DType::fp32)
    copy_into(flat(Region::half_weights, setup.precision), flat(Region::weights));
  // The EMA in one pass, as decay * sum + weight, where the sum is the average over 1 - decay.
  const auto each = [&](float value) {
    const std::vector<float> values(kChunkSize, value);
    return graph.constant({DType::fp32, {kChunkSize}}, std::as_bytes(std::span(values)));
  };
  emit(graph, ChannelAffine{.matrix = {DType::fp32, count / kChunkSize, kChunkSize}})
      .reads(&ChannelAffine::x, flat(Region::average))
      .reads(&ChannelAffine::scale, each(kAverageDecay))
      .reads(&ChannelAffine::shift, each(0))
      .reads(&ChannelAffine::residual, flat(Region::weights))
      .writes(&ChannelAffine::y, flat(Region::average));
}

Program compile_update(const UpdateSetup& setup, UpdateLayout& kept, bool fused) {
  Graph graph({.precision = fused ? setup.precision : DType::fp32, .target = setup.target});
  const Tensor lr = graph.constant({DType::fp32, {}}, std::as_bytes(std::span(&kLr, 1)));
  fused ? emit_update(graph, *setup.layout, setup.options, kept, {{lr}})
        : emit_unfused(graph, setup, kept, lr);
  return kiln::compile(graph, {});
}

float norm_of(const std::vector<float>& values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return static_cast<float>(std::sqrt(sum));
}

class UpdateRig {
 public:
  UpdateRig(Device& device, const UpdateSetup& setup, bool fused)
      : setup_(setup), fused_(fused), kept_(setup.kept()), rig_(device, compile_update(setup, kept_, fused)) {
    const int64_t count = setup.layout->size();
    const int64_t split = setup.options.half_gradients ? setup.layout->begin(Role::weight) : count;
    slice(Region::weights, 0, count).fill_random(-0.1, 0.1, 1);
    slice(Region::average, 0, count).fill_random(-0.1, 0.1, 2);
    gradients(0, split).fill_random(-1, 1, 3);
    if (split < count) gradients(split, count - split).fill_random(-1, 1, 4);
    device.copy_now(rig_.address({Region::chunk_settings}), kept_.chunk_settings.data(),
                    rig_.program().extent(Region::chunk_settings));
    if (const std::vector<float> kept = kept_.state.pack({}); !kept.empty())
      device.copy_now(rig_.address({Region::rule_state}), kept.data(), kept.size() * sizeof(float));
    const kernels::UpdateState state{.loss_scale = fused ? kLossScale : 1};
    device.copy_now(rig_.address({Region::update_state}), &state, sizeof state);
  }

  Variant run(Device& reference) {
    // The first trainable tensor, the largest and the last.
    const std::vector<Parameter>& all = setup_.layout->parameters();
    const std::array watched{
        &*std::ranges::find_if(all, [](const Parameter& p) { return p.role != Role::statistic; }),
        &*std::ranges::max_element(
            all, {}, [](const Parameter& p) { return p.role != Role::statistic ? p.count() : 0; }),
        &all.back()};
    const std::vector<float> expected = first_update(reference, watched);
    std::vector<Before> before;
    before.reserve(watched.size());
    for (const Parameter* p : watched) {
      const auto first = expected.begin() + p->offset;
      before.push_back({read(Region::weights, *p), read(Region::average, *p), {first, first + p->count()}});
    }
    rig_.run();
    Variant variant{fused_ ? kKiln : kUnfused, timeables(rig_), {"the rule on the host"}};
    for (size_t i = 0; i < watched.size() && variant.failure.empty(); ++i)
      variant.failure = compare(*watched[i], before[i]);
    if (setup_.options.average_interval > 1 || setup_.options.rule.code().is_on_matrices())
      variant.launches = {whole_interval()};
    return variant;
  }

 private:
  struct Before {
    std::vector<float> weights, average, expected;
  };

  // A rule with scalars needs all the tensors. For any other, the watched ones will do.
  std::vector<float> first_update(Device& reference, std::span<const Parameter* const> watched) const {
    const ParameterLayout& layout = *setup_.layout;
    std::vector<float> unscaled(layout.size());
    UpdateOptions options = setup_.options;
    if (options.rule.code().scalars == 0) options.groups.push_back({".", 0});
    for (const Parameter& p : layout.parameters()) {
      const bool is_watched = std::ranges::count(watched, &p) > 0;
      if (is_watched) options.groups.push_back({"^" + p.name + "$", 1});
      if (!is_watched && options.rule.code().scalars == 0) continue;
      std::ranges::transform(gradients(p.offset, p.count()).read(), &unscaled[p.offset],
                             [](float g) { return g / kLossScale; });
    }
    harness::PlainUpdate plain(reference, layout, options, slice(Region::weights, 0, layout.size()).read());
    plain.step(unscaled, kLr);
    return plain.weights();
  }

  DeviceArray slice(Region region, int64_t offset, int64_t count, DType dtype = DType::fp32) const {
    return rig_[{{region, offset * size_of(dtype), count * size_of(dtype)}, dtype}];
  }

  DeviceArray gradients(int64_t offset, int64_t count) const {
    if (setup_.options.half_gradients && offset >= setup_.layout->begin(Role::weight))
      return slice(Region::half_gradients, offset, count, setup_.precision);
    return slice(fused_ ? Region::gradients : Region::accumulated, offset, count);
  }

  std::vector<float> read(Region region, const Parameter& parameter, DType dtype = DType::fp32) const {
    return slice(region, parameter.offset, parameter.count(), dtype).read();
  }

  std::string compare(const Parameter& parameter, const Before& before) const {
    const std::vector<float> weights = read(Region::weights, parameter);
    std::vector<float> change = weights;
    std::vector<float> expected_change = before.expected;
    std::vector<float> copy = weights;
    std::vector<float> average = before.average;
    for (size_t i = 0; i < weights.size(); ++i) {
      change[i] -= before.weights[i];
      expected_change[i] -= before.weights[i];
      copy[i] = rounded(weights[i], setup_.precision);
      if (setup_.options.average_interval == 1)
        average[i] = kAverageDecay * average[i] + (fused_ ? 1 - kAverageDecay : 1) * weights[i];
    }
    // A step that is small beside the weight keeps few of its bits.
    const double rounding = 0x1p-23 * norm_of(weights) / std::max(norm_of(expected_change), 1e-30F);
    const UpdateRule& rule = setup_.options.rule;
    // A GPU's products may round to TF32, as coarsely as to fp16.
    const DType coarsest = setup_.precision == DType::bf16 ? DType::bf16 : DType::fp16;
    const double allowed = rule.code().is_on_matrices() ? harness::rule_tolerance(rule, coarsest) : 1e-3;
    if (!(norm_error(change, expected_change) <= allowed + rounding))
      return "the rule moved " + parameter.name + " wrongly";
    if (!(relative_error(read(Region::average, parameter), average) <= 1e-5))
      return "the EMA of " + parameter.name + " is wrong";
    if (setup_.precision != DType::fp32 && read(Region::half_weights, parameter, setup_.precision) != copy)
      return "the 16-bit copy of " + parameter.name + " is wrong";
    return "";
  }

  // Updates differ in cost when the EMA follows only some, so those of a whole interval are timed together.
  // So are a matrix rule's hundreds of launches.
  Timeable whole_interval() {
    const int interval = setup_.options.average_interval;
    const UpdateCost cost = update_cost(rig_.program(), *setup_.layout, setup_.options);
    const auto run = [launches = rig_.launches(), interval] {
      for (int update = 0; update < interval; ++update) {
        for (const Launch& launch : launches) launch();
      }
    };
    const double bytes = cost.bytes_moved * static_cast<double>(setup_.layout->size());
    return {.kernel = kPass,
            .pass = kPass,
            .work = {.updated = bytes / 2, .flops = cost.flops, .done_flops = cost.flops},
            .run = run,
            .repeats = interval};
  }

  const UpdateSetup& setup_;
  bool fused_;
  UpdateLayout kept_;
  Rig rig_;
};

Case update_case(const std::string& op, const UpdateSetup& setup, bool beside_unfused) {
  Case made{{.op = op,
             .shape = std::to_string(setup.layout->size()),
             .precision = setup.precision,
             .parameters = setup.layout->size()}};
  UpdateLayout kept = setup.kept();
  for (const Instruction& instruction : compile_update(setup, kept, true).instructions)
    made.kernels.emplace(instruction.call.name());
  if (setup.options.rule.code().is_on_matrices()) made.kernels = {};  // Its one row is the whole pass.
  made.run = [setup, beside_unfused](const Lab& lab, const TimeVariants& time) {
    UpdateRig fused(lab.device, setup, true);
    std::vector variants{fused.run(lab.reference)};
    std::optional<UpdateRig> unfused;
    if (beside_unfused && lab.variants.contains(kUnfused))
      variants.push_back(unfused.emplace(lab.device, setup, false).run(lab.reference));
    time(lab.device, variants);
  };
  return made;
}

}  // namespace

std::vector<Case> optimizer_cases(const Workload& workload) {
  Graph graph(workload.options);
  workload.trace(graph);
  const UpdateSetup usual{std::make_shared<const ParameterLayout>(graph),
                          workload.options.precision,
                          {.weight_decay = kWeightDecay,
                           .decayed = Decayed::all,
                           .average_decay = kAverageDecay,
                           .loss_scale = {kLossScale, kLossScale}},
                          workload.options.target};
  std::vector<Case> cases;
  for (const std::string& name : rule_names()) {
    UpdateSetup setup = usual;
    setup.options.rule = find_rule(name);
    cases.push_back(update_case(name, setup, !setup.options.rule.code().is_on_matrices()));
  }
  const auto add_switch = [&](const char* name, const std::function<void(UpdateOptions&)>& turn_on) {
    UpdateSetup setup = usual;
    turn_on(setup.options);
    cases.push_back(update_case(usual.options.rule.name() + "+" + name, setup, false));
  };
  add_switch("bf16_moments", [](UpdateOptions& options) { options.moment_dtype = DType::bf16; });
  add_switch("ema_every_4", [](UpdateOptions& options) { options.average_interval = 4; });
  if (usual.precision != DType::fp32)
    add_switch("half_gradients", [](UpdateOptions& options) { options.half_gradients = true; });
  return cases;
}

}  // namespace kiln::lab
