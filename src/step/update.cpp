#include "step/update.h"

#include "graph/call.h"
#include "step/name_pattern.h"

namespace kiln {
namespace {

using kernels::CheckGradients;
using kernels::kChunkSize;
using kernels::MeasureChunks;
using kernels::TensorSettings;
using kernels::TotalNorms;
using kernels::Update;

constexpr const char* kLayer = "optimizer";

TensorSettings usual_settings(const Parameter& parameter, const UpdateOptions& options) {
  if (parameter.role == Role::statistic) return {.rate = options.bn_momentum};
  const Decayed needed = parameter.role == Role::affine ? Decayed::all
                         : parameter.shape.size() < 4   ? Decayed::weights
                                                        : Decayed::filters;
  return {.rate = 1, .weight_decay = options.decayed >= needed ? options.weight_decay : 0};
}

class UpdateEmitter {
 public:
  UpdateEmitter(Graph& graph, const ParameterLayout& layout, const UpdateOptions& options, int batches,
                Tensor lr)
      : graph_(graph),
        layout_(layout),
        options_(options),
        mean_factor_(1.0F / static_cast<float>(batches)),
        lr_(lr) {}

  void emit_check() {
    reading_gradients(CheckGradients{.mean_factor = mean_factor_,
                                     .max_norm = options_.max_norm,
                                     .average_decay = options_.average_decay,
                                     .average_interval = options_.average_interval,
                                     .policy = options_.loss_scale})
        .updates(&CheckGradients::ticket, graph_.ticket())
        .updates(&CheckGradients::state, state_)
        .writes(&CheckGradients::partials, {DType::fp32, {CheckGradients::kMaxPartials}});
  }

  Tensor emit_norms() {
    std::vector<int32_t> first_chunks;
    std::vector<uint8_t> lengths(count_ / kChunkSize, kChunkSize);
    for (const Parameter& parameter : layout_.parameters()) {
      if (parameter.role == Role::statistic) continue;
      first_chunks.push_back(static_cast<int32_t>(parameter.offset / kChunkSize));
      const int64_t end = parameter.offset + parameter.count();
      if (end % kChunkSize != 0) lengths[end / kChunkSize] = end % kChunkSize;
    }
    const auto tensors = static_cast<int>(first_chunks.size());
    first_chunks.push_back(static_cast<int32_t>(count_ / kChunkSize));

    const Tensor norms =
        calling_rule(MeasureChunks{})
            .reads(&MeasureChunks::chunk_lengths, table(lengths))
            .reads(&MeasureChunks::weights, flat(Region::weights))
            .reads(&MeasureChunks::moments, options_.rule.code().has_direction ? moments() : Tensor())
            .writes(&MeasureChunks::squares, records<TensorNorms>(count_ / kChunkSize));
    emit(graph_, TotalNorms{.tensors = tensors})
        .reads(&TotalNorms::state, state_)
        .reads(&TotalNorms::first_chunks, table(first_chunks))
        .updates(&TotalNorms::norms, norms);
    return norms;
  }

  void emit_rule(Tensor norms) {
    calling_rule(Update{.mean_factor = mean_factor_, .average_statistics = options_.average_statistics})
        .reads(&Update::norms, norms)
        .updates(&Update::weights, flat(Region::weights))
        .updates(&Update::moments, moments())
        .writes(&Update::half_weights,
                precision_ != DType::fp32 ? flat(Region::half_weights, precision_) : Tensor())
        .updates(&Update::average, options_.average_decay > 0 ? flat(Region::average) : Tensor());
  }

 private:
  Tensor flat(Region region, DType dtype = DType::fp32) { return graph_.at(region, 0, {dtype, {count_}}); }

  Tensor moments() {
    const int slots = options_.rule.code().slots;
    return slots > 0 ? graph_.at(Region::moments, 0, {options_.moment_dtype, {slots, count_}}) : Tensor();
  }

  template <class T>
  Tensor table(const std::vector<T>& items) {
    return graph_.constant(records<T>(std::ssize(items)), std::as_bytes(std::span(items)));
  }

  template <class Kernel>
  Call<Kernel> reading_gradients(Kernel kernel) {
    const int64_t split = options_.half_gradients ? layout_.begin(Role::weight) : count_;
    kernel.count = count_;
    kernel.trainable_begin = layout_.begin(Role::affine);
    kernel.half_begin = split;
    kernel.half_dtype = precision_;
    const Tensor half = split < count_ ? graph_.at(Region::half_gradients, split * size_of(precision_),
                                                   {precision_, {count_ - split}})
                                       : Tensor();
    return emit(graph_, kernel)
        .reads(&Kernel::gradients, graph_.at(Region::gradients, 0, {DType::fp32, {split}}))
        .reads(&Kernel::half_gradients, half);
  }

  template <class Kernel>
  Call<Kernel> calling_rule(Kernel kernel) {
    kernel.rule = erase(options_.rule);
    kernel.moment_dtype = options_.moment_dtype;
    return reading_gradients(kernel)
        .reads(&Kernel::lr, lr_)
        .reads(&Kernel::state, state_)
        .reads(&Kernel::chunk_settings,
               graph_.at(Region::chunk_settings, 0, records<TensorSettings>(count_ / kChunkSize)));
  }

  Graph& graph_;
  const ParameterLayout& layout_;
  const UpdateOptions& options_;
  float mean_factor_;
  Tensor lr_;
  int64_t count_ = layout_.size();
  DType precision_ = graph_.options().precision;
  Tensor state_ = graph_.at(Region::update_state, 0, records<kernels::UpdateState>(1));
};

}  // namespace

kernels::ErasedRule erase(const UpdateRule& rule) {
  kernels::ErasedRule erased{.code = &rule.code()};
  std::ranges::copy(rule.functor(), erased.functor);
  return erased;
}

std::map<std::string, TensorSettings> tensor_settings(const ParameterLayout& layout,
                                                      const UpdateOptions& options) {
  std::map<std::string, TensorSettings> all;
  for (const Parameter& parameter : layout.parameters())
    all[parameter.name] = usual_settings(parameter, options);
  for (const ParameterGroup& group : options.groups) {
    const NameFilter matches = names_matching(group.pattern, layout, "--param-group");
    bool any = false;
    for (const Parameter& parameter : layout.parameters()) {
      if (parameter.role == Role::statistic || !matches(parameter.name)) continue;
      TensorSettings& settings = all[parameter.name];
      settings = {group.lr_factor.value_or(settings.rate),
                  group.weight_decay.value_or(settings.weight_decay)};
      any = true;
    }
    require(any, "--param-group '{}' matches only running statistics, which no optimizer trains",
            group.pattern);
  }
  return all;
}

void emit_update(Graph& graph, const ParameterLayout& layout, const UpdateOptions& options, int batches,
                 Tensor lr) {
  require(!options.half_gradients || graph.options().precision != DType::fp32,
          "--half-gradients needs --precision bf16 or fp16");
  require(options.moment_dtype == DType::fp32 || options.moment_dtype == DType::bf16,
          "an optimizer's moments are fp32 or bf16");
  require(options.average_interval >= 1, "the EMA's interval is at least one update");
  graph.set_layer(kLayer);
  UpdateEmitter emitter(graph, layout, options, batches, lr);
  emitter.emit_check();
  emitter.emit_rule(options.rule.code().takes_norms ? emitter.emit_norms() : Tensor());
}

std::string UpdateCost::description() const {
  return fmt::format("{} launches, {:.1f} bytes moved and {:.0f} of state a parameter", launches, bytes_moved,
                     state_bytes);
}

UpdateCost update_cost(const Program& step, const ParameterLayout& layout, const UpdateOptions& options) {
  UpdateCost cost;
  for (const Instruction& launch : step.instructions) {
    if (launch.layer != kLayer) continue;
    ++cost.launches;
    cost.bytes_moved += static_cast<double>(launch.bytes()) / static_cast<double>(layout.size());
    for (const Instruction::Operand& operand : launch.operands) {
      const double bytes = static_cast<double>(operand.span.bytes) / static_cast<double>(layout.size());
      if (operand.span.region == Region::moments) cost.state_bytes = bytes;
      if (operand.span.region == Region::average)
        cost.bytes_moved -= 2 * bytes * (1 - 1.0 / options.average_interval);
    }
  }
  return cost;
}

}  // namespace kiln
