// The whole program on two ranks of the stand-in runtime.
#include <csignal>

#include "base/file.h"
#include "io/safetensors.h"
#include "tiny_run.h"

namespace kiln::testing {
namespace {

class CudaRanks : public TinyRun {
 protected:
  Arguments brief(const std::string& output, const Arguments& flags = {}) const {
    return train(
        output,
        Arguments{"--epochs", "1", "--epoch-size", "32", "-b", "8", "--sync-bn", "--tune-seconds", "0"} +
            flags,
        kStandin);
  }
};

// Every residual branch is on from the start, and batch norm has its usual epsilon, so all layers count.
using SlowCudaRanks = CudaRanks;

TEST_F(SlowCudaRanks, ResNet50LearnsThroughFusedEnginesAndResumes) {
  for (int image = 0; image < 16; ++image) {
    const std::string folder = at("images/class" + std::to_string(image % 3));
    std::filesystem::create_directories(folder);
    write_file(folder + "/" + std::to_string(image) + ".png", png_of(image % 3, image));
  }
  const Arguments model{"--model",    "resnet50", "--data",   at("images"),
                        "--img-size", "32",       "--no-aug", "--no-monitor"};
  ASSERT_TRUE(succeeds(run(train("drawn", model + Arguments{"--epochs", "1", "--lr", "0"}))));
  io::TensorFile start = io::read_safetensors(at("drawn/last.safetensors"));
  // At full strength, sixteen branches on one-pixel maps amplify rounding until no two runs are alike.
  for (auto& [name, tensor] : start.tensors) {
    if (name.starts_with("layer") && name.ends_with("bn3.weight")) std::ranges::fill(tensor.values, 0.2F);
  }
  io::write_safetensors(at("start.safetensors"), start);
  const Arguments flags = model + Arguments{"--scratch-defaults",
                                            "--initial-checkpoint",
                                            at("start.safetensors"),
                                            "-b",
                                            "8",
                                            "--sync-bn",
                                            "--precision",
                                            "fp16",
                                            "--loss-scale",
                                            "128",
                                            "--lr",
                                            "1e-3",
                                            "--sched",
                                            "constant",
                                            "--epochs",
                                            "5",
                                            "--checkpoint-hist",
                                            "1"};
  Process job(mpirun(2) + train("gpu", flags + Arguments{"--tune-seconds", "500"}, kStandin));
  ASSERT_TRUE(job.run_until([&] { return job.has_said("epoch 1/"); })) << job.wait().err;
  ::kill(job.pid(), SIGUSR1);
  ASSERT_TRUE(succeeds(job.wait(), {"64 of 64 fused patterns", "Stopped after step"}));
  const Outcome resumed = run(mpirun(2) + train("gpu", flags, kStandin));
  ASSERT_TRUE(succeeds(resumed, {"Resuming", "64 of 64 fused patterns", "2 ranks hold identical weights"}));
  EXPECT_EQ(resumed.err.find("trying engines"), std::string::npos);

  ASSERT_TRUE(succeeds(run(train("cpu", flags + Arguments{"-b", "16", "--precision", "fp32"}))));
  const Column losses = log_of("gpu")["train_loss"];
  const Column expected = log_of("cpu")["train_loss"];
  ASSERT_EQ(losses.size(), expected.size());
  for (size_t epoch = 0; epoch < losses.size(); ++epoch)
    EXPECT_NEAR(losses[epoch], expected[epoch], 0.03) << epoch;
  EXPECT_LT(losses.back(), 0.7 * losses.front());
  RecordProperty("losses", ::testing::PrintToString(std::pair(losses, expected)));
  EXPECT_EQ(log_of("gpu")["skipped_steps"].back(), 0);
}

TEST_F(CudaRanks, ANetworkThatNeverConnectsEndsTheJob) {
  // The gradients' communicator, and then that of the statistics.
  for (const std::string which : {"1", "2"}) {
    const Arguments fault{"env", "KILN_STANDIN_STALL_CONNECTION=" + which, "KILN_STANDIN_FAULTY_RANK=1"};
    EXPECT_TRUE(is_refused(run(fault + mpirun(2) + brief("run", {"--timeout", "4"})),
                           {"waited 4 s for NCCL to connect the ranks", "NCCL_SOCKET_IFNAME"}));
  }
}

TEST_F(CudaRanks, TheRingIsForGradientsUnlessTheSiteHasChosen) {
  EXPECT_TRUE(
      succeeds(run(mpirun(2) + brief("plain")), {"gradients go by the ring", "NCCL chooses the algorithm"}));
  // Only rank 0 has the file, and the stand-in refuses ranks whose algorithms differ.
  write_file(at("nccl.conf"), "NCCL_DEBUG=WARN\nNCCL_ALGO=Tree\n");
  const Outcome site = run(mpirun(1) + Arguments{"env", "NCCL_CONF_FILE=" + at("nccl.conf")} + brief("site") +
                           Arguments{":", "-np", "1"} + brief("site"));
  EXPECT_TRUE(succeeds(site, {"following NCCL_ALGO=Tree", "identical weights"}));
  EXPECT_EQ(site.err.find("the ring"), std::string::npos);
  EXPECT_TRUE(succeeds(run(Arguments{"env", "NCCL_TUNER_PLUGIN=site"} + mpirun(2) + brief("plugin")),
                       {"following NCCL_TUNER_PLUGIN=site"}));
}

}  // namespace
}  // namespace kiln::testing
