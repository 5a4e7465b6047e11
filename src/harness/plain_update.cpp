#include "harness/plain_update.h"

#include <numeric>

#include "base/half.h"
#include "harness/rig.h"
#include "kernels/stochastic_rounding.h"
#include "ops/internal.h"

namespace kiln::harness {
namespace {

// One matrix, whose operands and state are on the host.
class OneMatrix final : public MatrixStep {
 public:
  OneMatrix(const RuleUse::Member& member, std::span<const float> weights, int32_t count,
            std::map<std::string, std::vector<float>>& kept)
      : member_(member), weights_(weights), count_(static_cast<float>(count)), kept_(kept) {}

  int64_t rows() const override { return member_.as_matrix().rows; }
  int64_t columns() const override { return member_.as_matrix().columns; }
  Tensor weights() override { return given(weights_, {1, rows(), columns()}); }
  Tensor count() override { return given({&count_, 1}, {}); }

  Tensor& state(const std::string& name, int64_t height, int64_t width, Start start) override {
    const std::string key = name + " of " + member_.name;
    const auto [values, is_new] = kept_.try_emplace(key, height * width);
    for (int64_t i = 0; is_new && start == Start::identity && i < std::min(height, width); ++i)
      values->second[i * width + i] = 1;
    if (!states_.contains(key)) states_[key] = given(values->second, {1, height, width});
    return states_.at(key);
  }

  Tensor given(std::span<const float> values, const Shape& shape) {
    return graph_.constant({DType::fp32, shape}, std::as_bytes(values));
  }

  // Keeps the state, and returns the values of `result`.
  std::vector<float> run(Device& device, Tensor result) {
    graph_.output(cast(result, DType::fp32) * 1);
    for (const auto& [key, value] : states_) graph_.output(cast(value, DType::fp32) * 1);
    Rig rig(device, compile(graph_, {.fuse = false}));
    rig.run();
    const auto read = [&](size_t output) { return rig[{rig.program().outputs[output], DType::fp32}].read(); };
    for (size_t output = 1; const auto& [key, value] : states_) kept_[key] = read(output++);
    return read(0);
  }

 private:
  const RuleUse::Member& member_;
  std::span<const float> weights_;
  float count_;
  std::map<std::string, std::vector<float>>& kept_;
  Graph graph_{{}};
  std::map<std::string, Tensor> states_;
};

std::array<float, kernels::kMaxSums> sums_of(const kernels::ErasedRule& rule, const kernels::RuleRun& run) {
  std::array<float, kernels::kMaxSums> sums{};
  if (rule.code->sums == 0) return sums;
  std::vector<float> terms(sums.size() * run.count);
  std::array<float*, kernels::kMaxSums> rows{};
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = &terms[i * run.count];
  rule.code->cpu.measure(rule, run, rows.data());
  for (size_t i = 0; i < rows.size(); ++i)
    sums[i] = static_cast<float>(std::accumulate(rows[i], rows[i] + run.count, 0.0));
  return sums;
}

void round_slots(const kernels::RuleRun& run, int64_t offset) {
  for (int slot = 0; slot < kernels::kMaxSlots && run.slots[slot] != nullptr; ++slot) {
    const kernels::StochasticRounding round(run.context.step.count, slot);
    for (int i = 0; i < run.count; ++i) run.slots[slot][i] = from_bf16(round(run.slots[slot][i], offset + i));
  }
}

}  // namespace

PlainUpdate::PlainUpdate(Device& reference, const ParameterLayout& layout, const UpdateOptions& options,
                         std::vector<float> weights)
    : reference_(reference),
      size_(layout.size()),
      moment_dtype_(options.moment_dtype),
      uses_(assign_rules(layout, options, [](const std::string&) { return true; })),
      weights_(std::move(weights)) {
  for (const RuleUse& use : uses_)
    moments_.resize(std::max<size_t>(moments_.size(), use.rule.code().slots * size_));
}

// A last bit's difference can send a bf16 moment the other way. A matrix rule may multiply in 16 bits, where
// the twin never does, and Newton-Schulz rounds amplify what that loses.
double rule_tolerance(const UpdateRule& rule, DType precision) {
  if (rule.code().is_on_matrices() && precision != DType::fp32) return precision == DType::bf16 ? 0.15 : 0.02;
  return precision == DType::bf16 ? tolerance_for(precision) : 2e-4;
}

void PlainUpdate::step(std::span<const float> gradients, float lr) {
  ++count_;
  for (const RuleUse& use : uses_) apply(use, gradients, lr);
}

kernels::RuleRun PlainUpdate::run_of(const RuleUse& use, const RuleUse::Member& member,
                                     std::span<const float> gradients, float lr) {
  kernels::RuleRun run{.count = static_cast<int>(member.count()),
                       .context = {.step = {lr * member.settings.rate, member.settings.weight_decay, count_},
                                   .tensor = member.as_matrix(),
                                   .scalars = kept_[scalars_name(use)].data()},
                       .gradients = &gradients[member.offset],
                       .weights = &weights_[member.offset]};
  for (int slot = 0; slot < use.rule.code().slots; ++slot)
    run.slots[slot] = &moments_[slot * size_ + member.offset];
  return run;
}

void PlainUpdate::apply(const RuleUse& use, std::span<const float> gradients, float lr) {
  const kernels::ErasedRule rule = erase(use.rule);
  const kernels::RuleCode& code = use.rule.code();
  std::vector<float>& scalars = kept_.try_emplace(scalars_name(use), code.scalars).first->second;
  std::map<std::string, std::array<float, kernels::kMaxSums>> sums;
  std::array<float, kernels::kMaxSums> totals{};
  for (const RuleUse::Member& member : use.trained()) {
    sums[member.name] = sums_of(rule, run_of(use, member, gradients, lr));
    std::ranges::transform(totals, sums[member.name], totals.begin(), std::plus());
  }
  if (code.scalars > 0)
    code.cpu.advance(rule, {{lr, 0, count_}, {}, totals.data(), scalars.data()}, scalars.data());

  for (const RuleUse::Member& member : use.trained()) {
    kernels::RuleRun run = run_of(use, member, gradients, lr);
    run.context.sums = sums[member.name].data();
    std::vector<float> directions(code.is_on_matrices() ? run.count : 0);
    const std::span weights(run.weights, run.count);
    if (code.is_on_matrices()) {
      code.cpu.prepare(rule, run, directions.data());
      if (moment_dtype_ == DType::bf16) round_slots(run, member.offset);
      OneMatrix step(member, weights, count_, kept_);
      const Tensor given = step.given(directions, {1, step.rows(), step.columns()});
      directions = step.run(reference_, code.matrices.transform(rule, given, step));
      run.gradients = directions.data();
    }
    code.cpu.apply(rule, run);
    if (moment_dtype_ == DType::bf16) round_slots(run, member.offset);
    if (code.matrices.refresh == nullptr || (count_ - 1) % code.matrices.interval(rule) != 0) continue;
    OneMatrix step(member, weights, count_, kept_);
    code.matrices.refresh(rule, step);
    step.run(reference_, step.count());
  }
}

}  // namespace kiln::harness
