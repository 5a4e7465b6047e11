#include "step/tensor_figures.h"

#include "ops/internal.h"

namespace kiln {
namespace {

enum Square { kOfChange, kOfWeight, kOfGradient, kSquares };

}  // namespace

TensorFiguresPlan::TensorFiguresPlan(const CompiledStep& step, const TrainingPrograms& programs,
                                     const StepOptions& options)
    : tensors_(programs.kept.trained()) {
  Graph graph({});
  graph.set_layer("log");
  for (int64_t place = 0; const Parameter& tensor : tensors_) {
    const auto in = [&](Region region, DType dtype = DType::fp32) {
      return graph.at(region, tensor.offset * size_of(dtype), {dtype, {tensor.count()}});
    };
    const bool is_half = options.update.half_gradients && tensor.role == Role::weight;
    const Tensor gradient =
        is_half ? in(Region::half_gradients, options.trace.precision) : in(Region::gradients);
    for (const Tensor values :
         {in(Region::weights)-in(Region::derived), in(Region::derived), cast(gradient, DType::fp32)})
      deliver(sum(values * values), Region::outputs, place++);
  }
  const TensorType all{DType::fp32, {programs.layout.size()}};
  record_copy(graph.at(Region::derived, 0, all), graph.at(Region::weights, 0, all));
  graph.output(
      graph.at(Region::outputs, 0, {DType::fp32, {std::max<int64_t>(1, std::ssize(tensors_) * kSquares)}}));
  plan_ = step.plan_on_buffers(compile(graph, {}));
  submit();
  plan_->collect();
}

std::vector<TensorFigures> TensorFiguresPlan::collect(const kernels::UpdateState& update) {
  plan_->collect();
  std::vector<TensorFigures> all;
  for (size_t i = 0; update.skip == 0 && i < tensors_.size(); ++i) {
    const std::span<const float> squares = plan_->output<float>(0).subspan(i * kSquares);
    all.push_back({tensors_[i].name, std::sqrt(double{squares[kOfChange]} / squares[kOfWeight]),
                   std::sqrt(double{squares[kOfGradient]}) * update.gradient_factor});
  }
  return all;
}

}  // namespace kiln
