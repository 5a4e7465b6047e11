#include "harness/interception.h"
#include "kiln/gradient_check.h"
#include "kiln/kernel_check.h"
#include "on_standin.h"

kiln::Tensor softsign(kiln::Tensor x, float knee);
kiln::Tensor twice(kiln::Tensor x, int written, float factor);

namespace kiln::harness {
namespace {

using ::softsign;

reference::Array softsign(const reference::Array& x, float knee) { return x / (knee + abs(x)); }

class OwnFunctor : public OnStandin {
 protected:
  // Checks the formula on both back ends, and counts the launches of its values and gradients.
  template <class Formula>
  int launches_of(Formula formula) {
    const OpCase op{"", {{{3, 7, 5, 24}}, {{3, 1, 1, 24}}}, formula, formula};
    for (Device* device : {cpu_.get(), &open()}) {
      for (const Check& check : checks_of(op))
        EXPECT_LE(check.run(*device, cluster_), check.tolerance)
            << device->kind() << " " << name_of(check.precision);
    }
    int launches = 0;
    const Interception count(*gpu_, [&](const Instruction&, const Launch& launch) {
      ++launches;
      return launch;
    });
    run_kiln(op, case_inputs(op, DType::fp32), DType::fp32, *gpu_, {});
    return launches;
  }
};

TEST_F(OwnFunctor, JoinsTheChainAroundIt) {
  EXPECT_EQ(
      launches_of([](const auto& in) { return silu(softsign(in[0] * 2, 0.5F) * softsign(in[1], 0.5F) + 1); }),
      2);
}

TEST_F(OwnFunctor, WithOtherValuesInItStartsAnotherChain) {
  EXPECT_EQ(launches_of([](const auto& in) { return softsign(in[0], 0.5F) * softsign(in[1], 3); }), 4);
}

TEST_F(OwnFunctor, CudaCodeIsCheckedAgainstItsFormula) {
  const auto check = [](int written, float factor) {
    return check_kernel([=](const auto& in) { return twice(in[0], written, factor); }, {{5, 7}});
  };
  const KernelCheck right = check(35, 2);
  EXPECT_TRUE(right.passed && right.ran_cuda && right.message.starts_with("on the emulator"))
      << right.message;
  EXPECT_FALSE(check(0, 2).passed);
  EXPECT_FALSE(check(35, 2.01F).passed);
  EXPECT_NE(check(34, 2).message.find("element 34 is NaN or was never written"), std::string::npos);
}

TEST_F(OwnFunctor, AGradientCheckTellsItsRealErrorAndWhereItRan) {
  const auto op = [](const std::vector<Tensor>& in) { return softsign(in[0], 0.5F); };
  const GradientCheck on_cpu = check_gradient(op, {{3, 5}}, {.device = "cpu"});
  EXPECT_TRUE(on_cpu.passed && !on_cpu.ran_cuda);
  EXPECT_GT(on_cpu.error, 1e-8);
  EXPECT_NE(on_cpu.message.find("no CUDA code ran"), std::string::npos);
  EXPECT_TRUE(check_gradient(op, {{3, 5}}).ran_cuda);
}

}  // namespace
}  // namespace kiln::harness
