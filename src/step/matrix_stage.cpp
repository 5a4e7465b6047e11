#include "step/matrix_stage.h"

#include "ops/rearrange.h"
#include "passes/pattern.h"

namespace kiln {
namespace {

// So that each batch starts as aligned as a buffer, in any type.
constexpr size_t kBatchMultiple = kAlignment / 2;

bool is_view_of_a_buffer(Tensor tensor) {
  const auto* view = producer<ops::Reshape>(tensor);
  return view != nullptr ? is_view_of_a_buffer(view->x) : tensor.graph().value(tensor).home.has_value();
}

class BatchStep final : public MatrixStep {
 public:
  BatchStep(Graph& graph, const RuleUse& use, const MatrixBatch& batch,
            std::span<const RuleUse::Member> members, RuleStateLayout& layout)
      : graph_(graph), rule_(use.rule), batch_(batch), members_(members), layout_(layout) {}

  int64_t rows() const override { return batch_.rows; }
  int64_t columns() const override { return batch_.columns; }

  Tensor weights() override {
    require_no_padding("weights");
    std::vector<Tensor> all;
    all.reserve(batch_.members.size());
    for (const size_t i : batch_.members)
      all.push_back(graph_.at(Region::weights, members_[i].offset * sizeof(float),
                              {DType::fp32, {1, rows(), columns()}}));
    return concat(all, 0);
  }

  Tensor& state(const std::string& name, int64_t height, int64_t width, Start start) override {
    require_no_padding("state");
    require(!name.empty() && name.find('.') == std::string::npos, "{} cannot name a state '{}'", rule_.name(),
            name);
    std::vector<std::string> names;
    names.reserve(batch_.members.size());
    for (const size_t i : batch_.members) names.push_back(name + "." + members_[i].name);
    const Tensor stored = layout_.declare(graph_, names, {height, width}, start);
    return kept_.try_emplace(name, Kept{stored, stored}).first->second.value;
  }

  Tensor count() override {
    return graph_.at(Region::update_state, offsetof(kernels::UpdateState, count), {DType::fp32, {}});
  }

  // These come last, so that every op before them reads the state as it was.
  void record_stores() {
    using kernels::KeepState;
    std::erase_if(kept_, [](const auto& named) { return named.second.value == named.second.stored; });
    for (auto& [name, kept] : kept_) {
      require(kept.value && kept.value.shape() == kept.stored.shape(),
              "the state '{}' of {} is {}, and was assigned {}", name, rule_.name(),
              to_string(kept.stored.shape()), kept.value ? to_string(kept.value.shape()) : "no tensor");
      kept.value = cast(kept.value, DType::fp32);
      if (is_view_of_a_buffer(kept.value)) kept.value = kept.value * 1;  // Another store may overwrite that.
    }
    const Tensor update = graph_.at(Region::update_state, 0, records<kernels::UpdateState>(1));
    for (const auto& [name, kept] : kept_) {
      const Tensor place =
          graph_.at(Region::rule_state, graph_.value(kept.stored).home.value().offset, type_of(kept.stored));
      record_launch(Draft(KeepState{.count = elements(place.shape())})
                        .reads(&KeepState::update, update)
                        .reads(&KeepState::value, kept.value)
                        .writes(&KeepState::state, place));
    }
  }

 private:
  struct Kept {
    Tensor stored;
    Tensor value;
  };

  void require_no_padding(std::string_view what) const {
    require(!rule_.code().matrices.allows_padding, "{} allows padding, and so cannot use MatrixStep::{}",
            rule_.name(), what);
  }

  Graph& graph_;
  const UpdateRule& rule_;
  const MatrixBatch& batch_;
  std::span<const RuleUse::Member> members_;
  RuleStateLayout& layout_;
  std::map<std::string, Kept> kept_;
};

}  // namespace

MatrixStage::MatrixStage(Graph& graph, const RuleUse& use, RankShare share, RuleStateLayout& state)
    : graph_(graph), use_(use), share_(share), state_(state), members_(use.trained()) {
  std::vector<TensorShape> shapes(members_.size());
  std::ranges::transform(members_, shapes.begin(), &RuleUse::Member::as_matrix);
  const bool pads = use.rule.code().matrices.allows_padding && graph.options().target.pads_batches;
  batches_ = batch_matrices(shapes, std::max(1, share.ranks), pads);
}

void MatrixStage::record_transforms(std::span<kernels::RuleTensor> tensors, StagingEnds& ends) {
  const kernels::MatrixCode& code = use_.rule.code().matrices;
  const bool in_bf16 = code.allows_bf16 && graph_.options().precision == DType::bf16;
  const DType dtype = in_bf16 ? DType::bf16 : DType::fp32;
  int64_t own = 0;
  int64_t all = 0;
  for (const MatrixBatch& batch : batches_) {
    const bool is_own = batch.rank == share_.rank;
    for (int64_t place = 0; const size_t i : batch.members) {
      if (is_own) tensors[i].direction = own + place;
      tensors[i].transformed = all + place;
      tensors[i].stride = static_cast<int32_t>(batch.columns);
      place += batch.matrix_size();
    }
    if (is_own) {
      const Shape shape{std::ssize(batch.members), batch.rows, batch.columns};
      BatchStep step(graph_, use_, batch, members_, state_);
      const Tensor directions =
          graph_.at(Region::directions, ends.directions + own * size_of(dtype), {dtype, shape});
      const Tensor result = code.transform(erase(use_.rule), directions, step);
      require(result && result.shape() == shape, "{} transforms directions of {} into {}", use_.rule.name(),
              to_string(shape), result ? to_string(result.shape()) : "no tensor");
      deliver(cast(result, dtype), Region::transformed,
              static_cast<int64_t>(ends.transformed / size_of(dtype)) + all);
      step.record_stores();
    }
    const auto size = static_cast<int64_t>(align_up(batch.size(), kBatchMultiple));
    own += is_own ? size : 0;
    all += size;
  }
  if (own > 0) directions_ = graph_.at(Region::directions, ends.directions, {dtype, {own}});
  transformed_ = graph_.at(Region::transformed, ends.transformed, {dtype, {all}});
  ends.directions += own * size_of(dtype);
  ends.transformed += all * size_of(dtype);
}

// Each result is summed with the other ranks' zeros, which is exact, so all ranks get the same bits.
Tensor MatrixStage::emit_transforms(const CompileOptions& options) const {
  if (share_.ranks > 0) clear(transformed_);
  lower_late_ops(graph_, options);
  if (share_.ranks > 0) all_reduce(transformed_);
  return transformed_;
}

void MatrixStage::record_refresh() const {
  for (const MatrixBatch& batch : batches_) {
    if (batch.rank != share_.rank) continue;
    BatchStep step(graph_, use_, batch, members_, state_);
    use_.rule.code().matrices.refresh(erase(use_.rule), step);
    step.record_stores();
  }
}

}  // namespace kiln
