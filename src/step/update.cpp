#include "step/update.h"

#include <fmt/ranges.h>

#include <set>

#include "base/checksum.h"
#include "graph/call.h"
#include "step/update_cost.h"

namespace kiln {
namespace {

using kernels::kChunkSize;
using kernels::RuleOperands;

// The elements that a use's launches cover.
struct Stretch {
  explicit Stretch(const RuleUse& use, bool is_first)
      : begin(is_first ? 0 : use.members.front().offset), end(use.members.back().end()) {}
  Stretch(int64_t first, int64_t last) : begin(first), end(last) {}

  int64_t count() const { return end - begin; }
  int64_t chunks() const { return count() / kChunkSize; }
  int64_t clamped(int64_t element) const { return std::clamp(element, begin, end); }

  Tensor in(Graph& graph, Region region, DType dtype = DType::fp32, int64_t shift = 0) const {
    return count() > 0 ? graph.at(region, (shift + begin) * size_of(dtype), {dtype, {count()}}) : Tensor();
  }

  int64_t begin;
  int64_t end;
};

// What the launches of all rules share.
struct UpdateGraph {
  Graph& graph;
  const ParameterLayout& layout;
  const UpdateOptions& options;
  const UpdateInputs& inputs;
  DType precision = graph.options().precision;
  float mean_factor = 1.0F / static_cast<float>(inputs.batches);
  Tensor state = graph.at(Region::update_state, 0, records<kernels::UpdateState>(1));

  template <class Kernel>
  void read_gradients(const Call<Kernel>& call, Stretch stretch) const {
    const int64_t split = options.half_gradients ? stretch.clamped(layout.begin(Role::weight)) : stretch.end;
    call->half_begin = split - stretch.begin;
    call.uses(call->gradients, Stretch(stretch.begin, split).in(graph, Region::gradients), Access::read)
        .uses(call->half_gradients, Stretch(split, stretch.end).in(graph, Region::half_gradients, precision),
              Access::read);
  }

  void emit_check() const {
    using K = kernels::CheckGradients;
    const auto call = emit(graph, K{.count = layout.size(),
                                    .trainable_begin = layout.begin(Role::affine),
                                    .mean_factor = mean_factor,
                                    .max_norm = options.max_norm,
                                    .average_decay = options.average_decay,
                                    .average_interval = options.average_interval,
                                    .policy = options.loss_scale,
                                    .half_dtype = precision});
    read_gradients(call, {0, layout.size()});
    call.updates(&K::ticket, graph.ticket())
        .updates(&K::state, state)
        .writes(&K::partials, {DType::fp32, {K::kMaxPartials}});
  }
};

// The launches of one use.
class RuleEmitter : private UpdateGraph {
 public:
  RuleEmitter(const UpdateGraph& shared, const RuleUse& use, Stretch stretch, Tensor settings)
      : UpdateGraph(shared), use_(use), code_(use.rule.code()), stretch_(stretch), settings_(settings) {}

  void emit_all(RuleStateLayout& kept, StagingEnds& ends) {
    const std::vector<RuleUse::Member> trained = use_.trained();
    if (code_.scalars > 0)
      scalars_ = kept.declare(graph, {scalars_name(use_)}, {code_.scalars}, MatrixStep::Start::zeros);
    if (trained.empty()) {
      if (stretch_.begin == 0) emit_rule({});  // It still has the statistics to move.
      return;
    }

    std::vector<kernels::RuleTensor> tensors;
    std::vector<int32_t> chunk_tensors(stretch_.chunks());
    for (const RuleUse::Member& member : trained) {
      const kernels::RuleTensor tensor{member.as_matrix(),
                                       static_cast<int32_t>(member.offset - stretch_.begin)};
      std::fill(chunk_tensors.begin() + tensor.first_chunk(), chunk_tensors.begin() + tensor.end_chunk(),
                tensors.size());
      tensors.push_back(tensor);
    }
    std::optional<MatrixStage> stage;
    if (code_.is_on_matrices())
      stage.emplace(graph, use_, inputs.share, kept).record_transforms(tensors, ends);
    tensor_count_ = static_cast<int32_t>(tensors.size());
    if (code_.knows_tensor) {
      tensors_ = graph.table(tensors);
      chunk_tensors_ = graph.table(chunk_tensors);
    }

    if (code_.sums > 0) emit_sums();
    if (code_.scalars > 0) calling_rule<kernels::AdvanceScalars>(Access::update);
    if (stage) emit_prepare(stage->directions());
    emit_rule(stage ? stage->emit_transforms(inputs.compile) : Tensor());
  }

 private:
  template <class Kernel>
  Call<Kernel> calling_rule(Access of_scalars = Access::read) const {
    const RuleOperands operands{.rule = erase(use_.rule),
                                .first = stretch_.begin,
                                .count = stretch_.count(),
                                .trainable_begin = statistics().count(),
                                .mean_factor = mean_factor,
                                .average_statistics = options.average_statistics,
                                .half_dtype = precision,
                                .moment_dtype = options.moment_dtype,
                                .tensor_count = tensor_count_,
                                .own_share = own_share()};
    const Call<Kernel> call = emit(graph, Kernel{operands});
    return call.uses(call->lr, inputs.rates.at(use_.schedule), Access::read)
        .uses(call->state, state, Access::read)
        .uses(call->sums, sums_, Access::read)
        .uses(call->scalars, scalars_, of_scalars);
  }

  template <class Kernel>
  Call<Kernel> over_elements(std::optional<Access> of_moments) const {
    const Call<Kernel> call = calling_rule<Kernel>();
    for (int slot = 0; of_moments && slot < code_.slots; ++slot)
      call.uses(call->moments[slot],
                stretch_.in(graph, Region::moments, options.moment_dtype, slot * layout.size()), *of_moments);
    return call.uses(call->chunk_settings, settings_, Access::read)
        .uses(call->chunk_tensors, chunk_tensors_, Access::read)
        .uses(call->tensors, tensors_, Access::read);
  }

  float own_share() const {
    int64_t own = use_.members.front().offset - stretch_.begin;
    for (const RuleUse::Member& member : use_.members) own += member.end() - member.offset;
    return static_cast<float>(own) / static_cast<float>(stretch_.count());
  }

  Stretch statistics() const { return {stretch_.begin, stretch_.clamped(layout.begin(Role::affine))}; }

  void emit_sums() {
    const auto call = over_elements<kernels::MeasureChunks>(code_.measures_state ? std::optional(Access::read)
                                                                                 : std::nullopt);
    const Tensor chunk_sums = graph.temporary({DType::fp32, {stretch_.chunks(), code_.sums}});
    read_gradients(call, stretch_);
    call.uses(call->weights, stretch_.in(graph, Region::weights), Access::read)
        .uses(call->chunk_sums, chunk_sums, Access::write);
    using K = kernels::TotalSums;
    sums_ = emit(graph, K{.tensor_count = tensor_count_, .width = code_.sums})
                .reads(&K::state, state)
                .reads(&K::tensors, tensors_)
                .reads(&K::chunk_sums, chunk_sums)
                .writes(&K::sums, {DType::fp32, {tensor_count_, code_.sums}});
  }

  void emit_prepare(Tensor directions) const {
    const auto call = over_elements<kernels::PrepareMatrices>(Access::update);
    read_gradients(call, stretch_);
    call.uses(call->matrices, directions, Access::write);
    if (directions) call->matrix_dtype = directions.dtype();
  }

  void emit_rule(Tensor transformed) const {
    const auto call =
        over_elements<kernels::Update>(code_.applies_state ? std::optional(Access::update) : std::nullopt);
    read_gradients(call, transformed ? statistics() : stretch_);
    if (transformed) call->matrix_dtype = transformed.dtype();
    const Tensor half =
        precision != DType::fp32 ? stretch_.in(graph, Region::half_weights, precision) : Tensor();
    call.uses(call->matrices, transformed, Access::read)
        .uses(call->weights, stretch_.in(graph, Region::weights), Access::update)
        .uses(call->half_weights, half, Access::write)
        .uses(call->average, options.average_decay > 0 ? stretch_.in(graph, Region::average) : Tensor(),
              Access::update);
  }

  const RuleUse& use_;
  const kernels::RuleCode& code_;
  Stretch stretch_;
  Tensor settings_;
  int32_t tensor_count_ = 0;
  Tensor tensors_, chunk_tensors_, sums_, scalars_;
};

}  // namespace

std::string scalars_name(const RuleUse& use) {
  std::string names;
  for (const RuleUse::Member& member : use.members) names += member.name + " ";
  return fmt::format("scalars.{}.{:08x}", use.rule.name(), checksum(std::as_bytes(std::span(names))));
}

UpdateLayout::UpdateLayout(const ParameterLayout& layout, const UpdateOptions& options,
                           const NameFilter& is_trained)
    : uses(assign_rules(layout, options, is_trained)) {
  for (const RuleUse& use : uses) {
    const Stretch stretch(use, &use == uses.data());
    const auto table = chunk_settings.insert(chunk_settings.end(), stretch.chunks(), {});
    for (const RuleUse::Member& member : use.members) {
      std::fill(table + (member.offset - stretch.begin) / kChunkSize,
                table + (member.end() - stretch.begin) / kChunkSize, member.settings);
    }
    if (const int slots = use.rule.code().slots; slots > 0)
      moment_count = std::max(moment_count, (slots - 1) * layout.size() + stretch.end);
  }
}

std::vector<Parameter> UpdateLayout::trained() const {
  std::vector<Parameter> all;
  for (const RuleUse& use : uses) std::ranges::copy(use.trained(), std::back_inserter(all));
  std::ranges::sort(all, {}, &Parameter::offset);
  return all;
}

bool UpdateLayout::evaluates_other_weights() const {
  return std::ranges::any_of(uses,
                             [](const RuleUse& use) { return use.rule.code().cpu.evaluate != nullptr; });
}

std::map<std::string, std::string> UpdateLayout::rules_other_than(const std::string& usual) const {
  std::map<std::string, std::string> rules;
  for (const RuleUse& use : uses) {
    for (const RuleUse::Member& member : use.members) {
      if (member.role != Role::statistic && use.rule.name() != usual) rules[member.name] = use.rule.name();
    }
  }
  return rules;
}

std::string UpdateLayout::names() const {
  std::set<std::string> all;
  for (const RuleUse& use : uses) all.insert(use.rule.name());
  return fmt::format("{}", fmt::join(all, " and "));
}

std::string UpdateLayout::description() const {
  if (uses.size() == 1) return uses[0].rule.description();
  std::vector<std::string> parts;
  for (const RuleUse& use : uses) {
    const size_t count = use.trained().size();
    if (count > 0)
      parts.push_back(
          fmt::format("{} for {} tensor{}", use.rule.description(), count, count == 1 ? "" : "s"));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

void emit_update(Graph& graph, const ParameterLayout& layout, const UpdateOptions& options,
                 UpdateLayout& kept, const UpdateInputs& inputs) {
  require(!options.half_gradients || graph.options().precision != DType::fp32,
          "--half-gradients needs --precision bf16 or fp16");
  require(options.moment_dtype == DType::fp32 || options.moment_dtype == DType::bf16,
          "an optimizer's moments are fp32 or bf16");
  require(options.average_interval >= 1, "the EMA's interval is at least one update");
  graph.set_layer(kUpdateLayer);
  const UpdateGraph shared{graph, layout, options, inputs};
  shared.emit_check();
  StagingEnds ends;
  size_t table = 0;
  for (const RuleUse& use : kept.uses) {
    const Stretch stretch(use, &use == kept.uses.data());
    const TensorType settings = records<kernels::TensorSettings>(stretch.chunks());
    RuleEmitter(shared, use, stretch, graph.at(Region::chunk_settings, table, settings))
        .emit_all(kept.state, ends);
    table += settings.bytes();
  }
}

std::vector<Refresh> compile_refreshes(UpdateLayout& kept, const TraceOptions& trace, RankShare share,
                                       const CompileOptions& options) {
  std::vector<Refresh> refreshes;
  for (const RuleUse& use : kept.uses) {
    const kernels::MatrixCode& code = use.rule.code().matrices;
    if (code.refresh == nullptr) continue;
    const int interval = code.interval(erase(use.rule));
    require(interval >= 1, "the interval of {} is {}, which is less than 1", use.rule.name(), interval);
    Graph graph(trace);
    graph.set_layer(kUpdateLayer);
    MatrixStage(graph, use, share, kept.state).record_refresh();
    if (graph.ops().empty()) continue;
    const CompileOptions unobserved{
        .fuse = options.fuse, .reuse_memory = options.reuse_memory, .poison = options.poison};
    refreshes.push_back({interval, compile(graph, unobserved)});
  }
  return refreshes;
}

}  // namespace kiln
