// What stands around a matrix rule: batches, ranks, state, and work that is done only now and then.
#include <gtest/gtest.h>

#include <set>

#include "harness/given_gradients.h"
#include "harness/interception.h"
#include "kiln/custom_rule.h"
#include "kiln/matrix_rule.h"
#include "step/devices.h"
#include "step/update_cost.h"
#include "support/support.h"

namespace kiln::harness {
namespace {

template <class Rule>
UpdateRule unregistered(const char* name) {
  static const kernels::RuleCode kCode = kernels::rule_code<Rule>(kernels::cpu_rule<Rule>(), {});
  return {name, Rule{}, {}, kCode};
}

// Steps by the gradient of two updates before, times the sum of the weights at the last refresh.
struct Delayed : MatrixRule {
  Tensor transform(Tensor gradient, MatrixStep& step) const {
    const Tensor oldest = step.state("before");
    step.state("before") = step.state("a_step_ago");
    step.state("a_step_ago") = gradient;
    return oldest * step.state("sum", 1, 1, MatrixStep::Start::identity);
  }

  int interval() const { return 3; }
  void refresh(MatrixStep& step) const {
    step.state("sum", 1, 1, MatrixStep::Start::identity) = sum(step.weights(), {1, 2}, true);
  }
};

struct Misshapen : MatrixRule {
  Tensor transform(Tensor gradient, MatrixStep& /*step*/) const { return transpose(gradient); }
};

std::vector<ParameterSpec> two_alike() {
  return {{"a", {2, 3}, Role::weight, Init::constant(1)}, {"b", {2, 3}, Role::weight, Init::constant(2)}};
}

// Every gradient is 1, but for the batches that overflow. The queue is kept full, so the host learns of each
// skip late.
TEST(MatrixRule, RefreshesFollowTheUpdatesThatCountWhateverIsSkipped) {
  Cluster alone;
  const std::unique_ptr<Device> device = open_device("cpu", {.threads = 1}, alone);
  const StepOptions options{.update = {.rule = unregistered<Delayed>("delayed")}};
  const TrainingPrograms programs = compile_training(given_gradients(two_alike()), options);
  constexpr int kUpdates = 9;
  constexpr float kLr = 0.01F;
  for (const std::set<int>& overflows :
       std::vector<std::set<int>>{{}, {0}, {2}, {3}, {3, 4, 8}, {1, 2, 5, 9}}) {
    int stores = 0;
    const Interception count(*device, [&](const Instruction& instruction, const Launch& launch) -> Launch {
      if (instruction.call.name() != "keep_state" ||
          instruction.operands.back().span.bytes != 2 * sizeof(float))
        return launch;
      return [&stores, launch] {
        ++stores;
        launch();
      };
    });
    TrainingState state(*device, programs, options);
    CompiledStep compiled(state, programs, options, false);
    state.restore({programs.layout.initial_values(0)});
    Stepper stepper(compiled);
    for (int batch = 0; batch < kUpdates + std::ssize(overflows); ++batch) {
      if (stepper.in_flight() == Plan::kMaxInFlight) stepper.collect();
      const std::vector<float> gradient(6, overflows.contains(batch) ? INFINITY : 1);
      stepper.submit(std::vector<const void*>(2, gradient.data()), {.lr = kLr});
    }
    while (stepper.in_flight() > 0) stepper.collect();
    EXPECT_GE(stores, 3);
    EXPECT_LE(stores, 3 + std::ssize(overflows));

    for (const Parameter& parameter : programs.layout.parameters()) {
      double weight = parameter.init.scale;
      double sum = 1;
      for (int update = 1; update <= kUpdates; ++update) {
        weight -= update > 2 ? kLr * sum : 0;
        if (update % 3 == 1) sum = 6 * weight;
      }
      EXPECT_NEAR(state.snapshot().weights[parameter.offset + 5], weight, 1e-6) << overflows.size();
    }
  }
}

TEST(MatrixRule, AResultOfAnotherShapeIsRefused) {
  EXPECT_TRUE(testing::fails_with(
      [] {
        compile_training(given_gradients(two_alike()), {.update = {.rule = unregistered<Misshapen>("mine")}});
      },
      {"mine", "[2, 2, 3]", "[2, 3, 2]"}));
}

TEST(MatrixRule, ABatchCostsTheSameLaunchesForAnyNumberOfMatricesAndRanksShareIt) {
  const auto cost_of = [](int count, int ranks) {
    std::vector<ParameterSpec> matrices(count, {"", {32, 96}, Role::weight, {}});
    for (int i = 0; i < count; ++i) matrices[i].name = std::to_string(i);
    const StepOptions options{.update = {.rule = find_rule("muon")}, .ranks = ranks};
    return update_cost(compile_training(given_gradients(matrices), options), options.update);
  };
  // The check, two passes over the elements, the norm and its division, four for each of three rounds
  // on the matrix, and five for each of two on its Gram matrix.
  EXPECT_EQ(cost_of(2, 0).launches, 5 + 3 * 4 + 2 * 5);
  EXPECT_EQ(cost_of(40, 0).launches, 5 + 3 * 4 + 2 * 5);
  EXPECT_EQ(cost_of(40, 4).flops, cost_of(10, 0).flops);
}

TEST(MatrixBatches, HoldEachMatrixOnceAndOnlyGrowIfPadded) {
  Random random(1, RandomUse::synthetic);
  std::vector<TensorShape> shapes(60);
  for (TensorShape& shape : shapes)
    shape = {16 << random.below(7), (16 << random.below(7)) + 3 * static_cast<int>(random.below(2))};
  for (const int ranks : {1, 3, 100}) {
    for (const bool pads : {false, true}) {
      std::multiset<size_t> seen;
      for (const MatrixBatch& batch : batch_matrices(shapes, ranks, pads)) {
        for (const size_t i : batch.members) {
          seen.insert(i);
          EXPECT_TRUE(pads ? batch.rows >= shapes[i].rows && batch.columns >= shapes[i].columns
                           : batch.rows == shapes[i].rows && batch.columns == shapes[i].columns);
        }
      }
      for (size_t i = 0; i < shapes.size(); ++i) EXPECT_EQ(seen.count(i), 1);
    }
  }
  EXPECT_LT(2 * batch_matrices(shapes, 1, true).size(), batch_matrices(shapes, 1, false).size());
}

}  // namespace
}  // namespace kiln::harness
