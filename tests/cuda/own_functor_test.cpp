#include "harness/interception.h"
#include "on_standin.h"

kiln::Tensor softsign(kiln::Tensor x, float knee);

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

}  // namespace
}  // namespace kiln::harness
