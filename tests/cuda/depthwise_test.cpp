// The race between kiln's depthwise kernels and the libraries.
#include "kernels/depthwise.h"

#include "harness/interception.h"
#include "kernels/products.h"
#include "on_standin.h"

namespace kiln::harness {
namespace {

using kernels::DepthwiseBackward;
using kernels::DepthwiseForward;

class DepthwiseRace : public OnStandin {
 protected:
  Device& open_card() { return open({}, {.fused_engines = false}); }

  static ShortRun blocks(const Device& device, DType precision = DType::bf16) {
    ShortRun run(device, precision);
    run.classifier = {inverted_net(), {.classes = 5}, 8};
    run.options.compile.poison = true;
    run.batch = 4;
    run.steps = 1;
    return run;
  }

  template <class Kernel = DepthwiseForward>
  static int64_t launches_of(const Program& program) {
    return std::ranges::count_if(program.instructions,
                                 [](const Instruction& each) { return each.call.as<Kernel>() != nullptr; });
  }

  /// With 16 bytes of one output spoilt, wherever the kernel has that.
  template <class Kernel, class T>
  int64_t winners_spoiling(T* Kernel::*output) {
    Device& gpu = open_card();
    const Interception spoilt(gpu, [&](const Instruction& instruction, const Launch& launch) -> Launch {
      const Kernel* kernel = instruction.call.as<Kernel>();
      if (kernel == nullptr || kernel->*output == nullptr) return launch;
      const kernels::Fill fill{.bytes = 16, .byte = 0x45, .data = kernel->*output};
      return [launch, spoil = gpu.prepare(KernelCall(fill), Stream::compute)] {
        launch();
        spoil();
      };
    });
    ShortRun run = blocks(gpu);
    run.options.compile.own_products = Choice::never;
    return launches_of(tuned(run, gpu).update);
  }
};

TEST_F(DepthwiseRace, KernelsAreUsedOnlyOnceTheyHaveWon) {
  for (const DType precision : kPrecisions) {
    Device& gpu = open_card();
    const ShortRun run = blocks(gpu, precision);
    const TrainingPrograms before = run.compile();
    EXPECT_EQ(launches_of(before.update), 0);
    const TrainingPrograms after = tuned(run, gpu);
    EXPECT_EQ(launches_of(after.update), 3) << gpu.describe_fused_engines();
    EXPECT_EQ(launches_of<DepthwiseBackward>(after.update), 3);
    EXPECT_EQ(launches_of<kernels::ProductImageSums>(after.update), precision == DType::fp32 ? 0 : 1);
    EXPECT_EQ(gpu.describe_fused_engines().find("not the libraries'"), std::string::npos)
        << gpu.describe_fused_engines();
    EXPECT_LT(run_difference(run.run(gpu, after), run.run(gpu, before)), allowed_drift(precision));
    EXPECT_EQ(standin::violations(), std::vector<std::string>());
  }
}

TEST_F(DepthwiseRace, InferenceHasARaceOfItsOwn) {
  Device& gpu = open_card();
  const ShortRun run = blocks(gpu);
  const auto compile = [&] {
    return compile_inference(run.classifier.logits(run.batch), run.classifier.layout(), run.options.trace,
                             {});
  };
  EXPECT_EQ(launches_of(compile()), 0);
  gpu.tune({});
  EXPECT_EQ(launches_of(compile()), 3) << gpu.describe_fused_engines();
}

TEST_F(DepthwiseRace, ASlowerOneIsDropped) {
  Device& gpu = open_card();
  const Interception slowed(gpu, [](const Instruction& instruction, const Launch& launch) -> Launch {
    return [launch, runs = instruction.call.as<DepthwiseBackward>() != nullptr ? 20 : 1] {
      for (int run = 0; run < runs; ++run) launch();
    };
  });
  EXPECT_EQ(launches_of(tuned(blocks(gpu), gpu).update), 0);
}

// Only the first of the three has a batch norm on either side.
TEST_F(DepthwiseRace, AWrongOneIsDropped) {
  EXPECT_EQ(winners_spoiling(&DepthwiseForward::y), 0);
  EXPECT_EQ(winners_spoiling(&DepthwiseForward::pivot), 2);
  EXPECT_EQ(winners_spoiling(&DepthwiseForward::partials), 2);
  EXPECT_EQ(winners_spoiling(&DepthwiseBackward::g), 0);
  EXPECT_EQ(winners_spoiling(&DepthwiseBackward::partials), 2);
  EXPECT_EQ(winners_spoiling(&DepthwiseBackward::filter_partials), 0);
}

}  // namespace
}  // namespace kiln::harness
