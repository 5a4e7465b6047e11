#include "ops/internal.h"
#include "tasks/keypoints/kernels.h"

namespace kiln {
namespace {

using kernels::FocalGradient;
using kernels::FocalLoss;
using kernels::PointGradients;
using kernels::PointGrid;
using kernels::PointLosses;

Tensor scalar(Graph& graph) { return graph.temporary({DType::fp32, {}}); }

// How many runs of `bytes` each sample of `map` has in `field`.
int count_in(Tensor field, size_t bytes, Tensor map, std::string_view needed) {
  const int64_t batch = map.shape()[0];
  const int64_t unit = batch * static_cast<int64_t>(bytes);
  map.graph().check(field && field.dtype() == DType::uint8 && !field.shape().empty() &&
                        field.shape()[0] == batch && elements(field.shape()) % unit == 0,
                    "a loss of a {} map needs {} for each sample", to_string(map.shape()), needed);
  return static_cast<int>(elements(field.shape()) / unit);
}

PointGrid grid_of(Tensor map, Tensor points) {
  const Shape& shape = map.shape();
  return {.batch = static_cast<int>(shape[0]),
          .height = static_cast<int>(shape[1]),
          .width = static_cast<int>(shape[2]),
          .types = map.channels(),
          .instances = count_in(points, map.channels() * sizeof(PointTarget), map,
                                "a PointTarget for each channel of each instance")};
}

struct FocalLossOp {
  static constexpr const char* kName = FocalLoss::kName;
  FocalLoss kernel;
  Tensor logits, points, ignored;
  Tensor loss, divisor;

  Tensors inputs() const { return {logits, points, ignored}; }
  Tensors outputs() const { return {loss, divisor}; }

  void gradient(Gradients& gradients) const {
    using K = FocalGradient;
    const Draft call(K{kernel.dtype, kernel.grid, kernel.regions});
    call.reads(&K::logits, logits).reads(&K::d_loss, gradients.of(loss));
    call.reads(&K::points, points).reads(&K::ignored, ignored).reads(&K::divisor, divisor);
    record_launch(call.writes_over(&K::d_logits, like(logits), &K::logits));
    gradients.add(logits, call[&K::d_logits]);
  }

  void lower() const {
    using K = FocalLoss;
    const auto call = emit(logits.graph(), kernel);
    call.reads(&K::logits, logits).reads(&K::points, points).reads(&K::ignored, ignored);
    call.updates(&K::ticket, logits.graph().ticket()).writes(&K::divisor, divisor).writes(&K::loss, loss);
    call.writes(&K::parts, records<kernels::FocalSums>(kernel.part_count()));
  }
};

struct PointLossesOp {
  static constexpr const char* kName = PointLosses::kName;
  PointGrid grid;
  Tensor embeddings, offsets, points;
  PointScores scores;
  Tensor slopes, offset_divisor;

  Tensors inputs() const { return {embeddings, offsets, points}; }
  Tensors outputs() const { return {scores.pull, scores.push, scores.offset, slopes, offset_divisor}; }

  void gradient(Gradients& gradients) const {
    using K = PointGradients;
    const Draft call(K{embeddings.dtype(), grid});
    call.reads(&K::points, points).reads(&K::slopes, slopes).reads(&K::offset_divisor, offset_divisor);
    call.reads(&K::d_pull, gradients.of(scores.pull)).reads(&K::d_push, gradients.of(scores.push));
    call.reads(&K::d_offset, gradients.of(scores.offset));
    record_launch(call.writes(&K::d_embeddings, like(embeddings)).writes(&K::d_offsets, like(offsets)));
    gradients.add(embeddings, call[&K::d_embeddings]);
    gradients.add(offsets, call[&K::d_offsets]);
  }

  void lower() const {
    using K = PointLosses;
    const auto call = emit(points.graph(), K{embeddings.dtype(), grid});
    call.reads(&K::embeddings, embeddings).reads(&K::offsets, offsets).reads(&K::points, points);
    call.updates(&K::ticket, points.graph().ticket());
    call.writes(&K::means, records<kernels::InstanceEmbedding>(int64_t{grid.batch} * grid.instances));
    call.writes(&K::images, records<kernels::PointSums>(grid.batch));
    call.writes(&K::slopes, slopes).writes(&K::offset_divisor, offset_divisor);
    call.writes(&K::pull, scores.pull).writes(&K::push, scores.push).writes(&K::offset, scores.offset);
  }
};

}  // namespace

Tensor focal_loss(Tensor logits, Tensor points, Tensor ignored) {
  check_image("focal_loss", logits);
  const FocalLoss kernel{.dtype = logits.dtype(),
                         .grid = grid_of(logits, points),
                         .regions = count_in(ignored, sizeof(IgnoredRegion), logits, "IgnoredRegions")};
  return record(FocalLossOp{kernel, logits, points, ignored, scalar(logits.graph()), scalar(logits.graph())})
      .loss;
}

PointScores point_losses(Tensor embeddings, Tensor offsets, Tensor points) {
  check_image("point_losses", embeddings);
  check_image("point_losses", offsets);
  Graph& graph = embeddings.graph();
  const PointGrid grid = grid_of(embeddings, points);
  graph.check(type_of(offsets) == TensorType{embeddings.dtype(), {grid.batch, grid.height, grid.width, 2}},
              "point_losses needs two offsets for each cell of {} {}, not {} {}", name_of(embeddings.dtype()),
              to_string(embeddings.shape()), name_of(offsets.dtype()), to_string(offsets.shape()));
  graph.check_before_run<PointTarget>(points, [grid](size_t index, const PointTarget& point) {
    require(!point.labelled() || grid.holds(point),
            "sample {} of the batch has a point in row {} and column {}, outside the {} x {} map",
            index / grid.instances / grid.types, point.row, point.column, grid.height, grid.width);
  });

  const Tensor slopes =
      graph.temporary(records<kernels::PointSlopes>(int64_t{grid.batch} * grid.instances * grid.types));
  const PointScores scores{scalar(graph), scalar(graph), scalar(graph)};
  return record(PointLossesOp{grid, embeddings, offsets, points, scores, slopes, scalar(graph)}).scores;
}

}  // namespace kiln
