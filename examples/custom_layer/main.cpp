// With no arguments, checks the functor's derivative. Otherwise this is `kiln`, with a model that has a gate.
#include <cstdio>

#include "kiln/command_line.h"
#include "kiln/gradient_check.h"
#include "kiln/model.h"
#include "softsign.h"

namespace {

using kiln::Conv;
using kiln::Scope;
using kiln::Tensor;

Tensor squeeze_excite(const Scope& s, Tensor x, int reduced) {
  Tensor gate = mean(x, {1, 2}, /*keep=*/true);
  gate = silu(Conv{.channels = reduced, .bias = true}(s / "reduce", gate));
  return x * (1 + softsign(Conv{.channels = x.channels(), .bias = true}(s / "expand", gate)));
}

Tensor gated_net(const Scope& s, Tensor x, const kiln::ModelOptions& options) {
  for (int stage = 0; stage < 3; ++stage) {
    x = Conv{.channels = 32 << stage, .kernel = 3, .stride = stage > 0 ? 2 : 1}(s / "conv" / stage, x);
    x = squeeze_excite(s / "gate" / stage, silu(kiln::BatchNorm{}(s / "bn" / stage, x)), 8);
  }
  return kiln::Dense{.features = options.classes}(s / "fc", global_avg_pool(x));
}

}  // namespace

int main(int argc, char** argv) {
  kiln::register_model("gated_net", {.forward = gated_net, .default_classes = 10, .default_image_size = 32});
  if (argc > 1) return kiln::run_command_line(argc, argv);

  const kiln::GradientCheck check =
      kiln::check_gradient([](const auto& in) { return softsign(in[0]); }, {{3, 5, 4}});
  std::printf("softsign: %s\n", check.message.c_str());
  return check.passed ? 0 : 1;
}
