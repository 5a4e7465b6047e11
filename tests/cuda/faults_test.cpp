// Mistakes that compile and would fail only on a GPU, planted in a real training run. Each must be noticed.
#include "kernels/library.h"
#include "on_standin.h"

namespace kiln::harness {
namespace {

class Planted : public OnStandin {
 protected:
  /// Whether a run with these faults fails the comparison that the other tests pass.
  bool is_caught(uint64_t seed, const standin::Faults& faults, bool capture = false,
                 const std::function<void(Program&)>& tamper = nullptr) {
    Device& gpu = open({.seed = seed, .faults = faults});
    ShortRun run(gpu, DType::fp32);
    run.options.ranks = run.options.trace.sync_bn_ranks = 1;
    run.capture = capture;
    TrainingPrograms programs = run.compile();
    if (tamper) tamper(programs.update);
    try {
      const bool matches = run_difference(run.run(gpu, programs), expected_) < allowed_drift(DType::fp32);
      return !matches;
    } catch (const Error&) {
      return true;
    }
  }

  ShortRun::Result expected_ = ShortRun(*cpu_, DType::fp32).run(*cpu_);
};

TEST_F(Planted, NothingPasses) {
  EXPECT_FALSE(is_caught(1, {}, false));
  EXPECT_FALSE(is_caught(1, {}, true));
}

// The first wait of all is the one that holds the step back until its input has been uploaded.
TEST_F(Planted, DroppedWaitForTheUpload) {
  int caught = 0;
  for (uint64_t seed = 1; seed <= 6; ++seed) caught += is_caught(seed, {.drop_wait = 1}) ? 1 : 0;
  EXPECT_GT(caught, 0);
}

TEST_F(Planted, DroppedWaitForTheCollectivesInAGraph) {
  EXPECT_TRUE(is_caught(1, {}, true, [](Program& program) {
    for (Instruction& instruction : program.instructions) std::erase(instruction.waits, Stream::comm);
  }));
}

// A stem whose filter is read transposed gives other numbers, though every shape is square.
TEST_F(Planted, SwappedStride) { EXPECT_TRUE(is_caught(1, {.swap_strides = 2})); }

TEST_F(Planted, WrongTranspose) { EXPECT_TRUE(is_caught(1, {.flip_transpose = standin::kAlways})); }

TEST_F(Planted, ArenaSlotReusedTooEarly) {
  // The second convolution's output takes the place of the first's, which backward still needs.
  EXPECT_TRUE(is_caught(1, {}, false, [](Program& program) {
    std::vector<Instruction*> convolutions;
    for (Instruction& instruction : program.instructions) {
      if (instruction.call.name() == "conv_forward") convolutions.push_back(&instruction);
    }
    const Span victim = convolutions[0]->operands.back().span;
    const Span moved = convolutions[1]->operands.back().span;
    for (Instruction* instruction = convolutions[1]; instruction != convolutions[2]; ++instruction) {
      for (Instruction::Operand& operand : instruction->operands) {
        if (operand.span.overlaps(moved)) operand.span.offset = victim.offset;
      }
    }
  }));
}

TEST_F(Planted, HostWaitDuringCapture) {
  Device& gpu = open();
  const Buffer buffer = gpu.allocate(256, Memory::device);
  const Launch fill = gpu.prepare(KernelCall(kernels::Fill{256, 0, buffer.get()}), Stream::compute);
  EXPECT_NO_THROW(gpu.capture(fill));
  EXPECT_THROW(gpu.capture([&] { fill(), gpu.synchronize(); }), Error);
  EXPECT_FALSE(standin::violations().empty());
}

}  // namespace
}  // namespace kiln::harness
