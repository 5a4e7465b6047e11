// With no arguments, checks the op's gradient. Otherwise this is `kiln`, with a model that uses the op.
#include <cstdio>

#include "kiln/command_line.h"
#include "kiln/gradient_check.h"
#include "kiln/model.h"
#include "swish.h"

namespace {

kiln::Tensor swishnet(const kiln::Scope& s, kiln::Tensor x, const kiln::ModelOptions& options) {
  for (int stage = 0; stage < 3; ++stage) {
    x = kiln::Conv{.channels = 32 << stage, .kernel = 3, .stride = stage > 0 ? 2 : 1}(s / "conv" / stage, x);
    x = swish(kiln::BatchNorm{}(s / "bn" / stage, x));
  }
  return kiln::Dense{.features = options.classes}(s / "fc", global_avg_pool(x));
}

}  // namespace

int main(int argc, char** argv) {
  kiln::register_model("swishnet", {.forward = swishnet, .default_classes = 10, .default_image_size = 32});
  if (argc > 1) return kiln::run_command_line(argc, argv);

  const kiln::GradientCheck check =
      kiln::check_gradient([](const auto& in) { return swish(in[0]); }, {{3, 5, 4}});
  std::printf("swish: %s\n", check.message.c_str());
  return check.passed ? 0 : 1;
}
