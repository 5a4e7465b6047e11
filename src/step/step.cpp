#include "step/step.h"

#include <cstddef>
#include <set>

#include "ops/internal.h"
#include "runtime/plan.h"
#include "step/buckets.h"

namespace kiln {
namespace {

Tensor mean_of(const std::vector<Tensor>& terms) {
  if (terms.size() <= 1) return terms.empty() ? Tensor() : terms[0];
  Tensor sum = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) sum = sum + terms[i];
  return sum * (1.0F / static_cast<float>(terms.size()));
}

// A traced batch. Everything that it yields is delivered to the gradient buffer.
class BatchGraph {
 public:
  BatchGraph(const TraceObjective& trace, const StepOptions& options)
      : options_(options), graph_(in_training(options.trace)), objective_(trace(graph_)), layout_(graph_) {
    layout_.bind(graph_);
    control_ = graph_.value(graph_.input(records<StepControl>(1))).home->offset;
    graph_.value(graph_.noise_key()).home =
        Span{Region::inputs, control_ + offsetof(StepControl, noise), sizeof(kernels::NoiseKey)};
  }

  const ParameterLayout& layout() const { return layout_; }
  /// Once it is compiled with the update.
  UpdateLayout& kept() { return kept_.value(); }

  Program compile_statistics() {
    const Tensor all = graph_.at(Region::outputs, 0, {DType::fp32, {layout_.begin(Role::affine)}});
    emit(graph_, kernels::Fill{.bytes = type_of(all).bytes(), .byte = 0xFF})
        .writes(&kernels::Fill::data, all);
    for (const TracedParameter& traced : graph_.parameters()) {
      if (const Tensor value = mean_of(traced.observations))
        deliver(value, Region::outputs, layout_.at(traced.spec.name).offset);
    }
    graph_.output(all);
    return compile(graph_, options_.compile);
  }

  Program compile_accumulating() {
    return compile_then([&](Graph&) { emit_accumulation(graph_, layout_); });
  }

  Program compile_with_update() {
    return compile_then([&](Graph&) {
      emit_buckets(graph_, layout_, options_);
      Tensors rates{control(offsetof(StepControl, lr))};
      for (size_t i = 0; i < kMaxShortSchedules; ++i)
        rates.push_back(control(offsetof(StepControl, short_lr) + i * sizeof(float)));
      kept_.emplace(layout_, options_.update,
                    [&](const std::string& name) { return trained_.contains(name); });
      emit_update(graph_, layout_, options_.update, *kept_,
                  {.rates = rates,
                   .batches = std::max(1, options_.ranks) * options_.accumulation,
                   .share = {options_.rank, options_.ranks},
                   .compile = options_.compile});
      graph_.output(graph_.at(Region::gradients, 0, {DType::fp32, {ParameterLayout::kReportSlots}}));
      graph_.output(graph_.at(Region::update_state, 0, records<kernels::UpdateState>(1)));
    });
  }

 private:
  Program compile_then(const std::function<void(Graph&)>& update) {
    deliver_report();
    return compile(graph_, options_.compile,
                   {.kind = Purpose::Kind::training,
                    .differentiate = [&](Graph&) { deliver_gradients(); },
                    .loss = objective_.loss,
                    .update = update});
  }

  static TraceOptions in_training(TraceOptions options) {
    options.training = true;
    return options;
  }

  static void check_reported(const std::vector<Tensor>& reported) {
    require(reported.size() <= ParameterLayout::kReportSlots, "a task has at most {} metrics",
            ParameterLayout::kReportSlots - kFirstMetricSlot);
    for (const Tensor scalar : reported) {
      require(scalar && type_of(scalar) == TensorType{DType::fp32, {}},
              "a task's loss and metrics must be fp32 scalars");
    }
  }

  Tensor control(size_t field) { return graph_.at(Region::inputs, control_ + field, {DType::fp32, {}}); }

  void deliver_report() {
    std::vector<Tensor> reported{objective_.loss, control(offsetof(StepControl, stop)),
                                 control(offsetof(StepControl, save))};
    reported.insert(reported.end(), objective_.metrics.begin(), objective_.metrics.end());
    check_reported(reported);
    graph_.set_layer("report");
    for (size_t slot = 0; slot < reported.size(); ++slot)
      deliver(reported[slot], Region::gradients, static_cast<int64_t>(slot));
  }

  void deliver_gradients() {
    std::vector<Tensor> trainable;
    for (const TracedParameter& parameter : graph_.parameters()) {
      if (parameter.spec.role != Role::statistic && !parameter.frozen) trainable.push_back(parameter.tensor);
    }
    require(!trainable.empty(), "the model has no parameter left to train");
    const Tensor loss_scale =
        graph_.at(Region::update_state, offsetof(kernels::UpdateState, loss_scale), {DType::fp32, {}});
    const Gradients::Seed seed{objective_.loss, loss_scale};
    Gradients gradients({&seed, 1}, trainable);

    for (const TracedParameter& traced : graph_.parameters()) {
      const Parameter& parameter = layout_.at(traced.spec.name);
      graph_.set_layer(parameter.name);
      const Tensor value =
          parameter.role == Role::statistic ? mean_of(traced.observations) : gradients.of(traced.tensor);
      if (!value) continue;  // Frozen or unused; its rate stays 0.
      deliver(value, value.dtype() == DType::fp32 ? Region::gradients : Region::half_gradients,
              parameter.offset);
      trained_.insert(parameter.name);
    }
  }

  const StepOptions& options_;
  Graph graph_;
  Objective objective_;
  ParameterLayout layout_;
  size_t control_ = 0;
  std::set<std::string> trained_;
  std::optional<UpdateLayout> kept_;
};

}  // namespace

TrainingPrograms compile_training(const TraceObjective& trace, const StepOptions& options) {
  BatchGraph last(trace, options);
  Program update = last.compile_with_update();
  std::vector<Refresh> refreshes =
      compile_refreshes(last.kept(), options.trace, {options.rank, options.ranks}, options.compile);
  TrainingPrograms programs{last.layout(), std::move(last.kept()), std::move(update), std::nullopt,
                            std::move(refreshes)};
  if (options.accumulation > 1) programs.accumulate = BatchGraph(trace, options).compile_accumulating();
  return programs;
}

std::map<Region, size_t> TrainingPrograms::shared_regions() const {
  std::map<Region, size_t> sizes;
  for (const Region region : kSharedRegions) {
    size_t bytes = std::max(update.extent(region), accumulate ? accumulate->extent(region) : 0);
    for (const Refresh& refresh : refreshes) bytes = std::max(bytes, refresh.program.extent(region));
    if (bytes > 0) sizes[region] = bytes;
  }
  return sizes;
}

size_t TrainingPrograms::device_bytes() const {
  size_t total = Plan::own_bytes(update) + (accumulate ? Plan::own_bytes(*accumulate) : 0);
  for (const auto& [region, bytes] : shared_regions()) total += bytes;
  return total;
}

Program compile_statistics(const TraceObjective& trace, const StepOptions& options) {
  return BatchGraph(trace, options).compile_statistics();
}

Program compile_inference(const TraceOutputs& trace, const ParameterLayout& layout,
                          TraceOptions trace_options, const CompileOptions& options) {
  trace_options.training = false;
  Graph graph(std::move(trace_options));
  for (const Tensor output : trace(graph)) graph.output(output);
  layout.bind(graph);
  return compile(graph, options, {.kind = Purpose::Kind::inference});
}

}  // namespace kiln
