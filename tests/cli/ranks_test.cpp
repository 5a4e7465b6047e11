#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/host.h"
#include "tiny_run.h"

namespace kiln::testing {
namespace {

using Json = nlohmann::json;
using Ranks = TinyRun;

void expect_near(const std::vector<double>& actual, const std::vector<double>& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], expected[i], tolerance) << "row " << i;
}

TEST_F(Ranks, TrainToIdenticalWeightsAndScoreEachImageOnce) {
  ASSERT_TRUE(succeeds(run(mpirun(2) + train("run", {"-b", "8"})), {"2 ranks hold identical weights"}));
  auto log = log_of("run");
  EXPECT_GT(log["val_top1"].back(), 95);
  for (const int ranks : {1, 3}) {
    const Json result = Json::parse(run(mpirun(ranks) + eval("run", {"-b", "10"})).out);
    EXPECT_EQ(result["images"], kValidationImages);
    EXPECT_NEAR(result["top1"], log["val_top1"].back(), 1e-6);
    EXPECT_NEAR(result["loss"], log["val_loss"].back(), 1e-5);
  }
}

TEST_F(Ranks, RoundAndSumAlikeWithSixteenBitMomentsAndGradients) {
  const Arguments flags{"-b",          "4",    "--grad-accum-steps", "2",
                        "--opt",       "lamb", "--bf16-moments",     "--half-gradients",
                        "--precision", "fp16", "--bucket-mb",        "0.05"};
  ASSERT_TRUE(succeeds(run(mpirun(2) + train("run", flags)), {"2 ranks hold identical weights"}));
  EXPECT_GT(log_of("run")["train_top1"].back(), 80);
}

// Each rank keeps the state of its own matrices, which a checkpoint must gather.
TEST_F(Ranks, DivideTheMatricesAndResumeWithAllTheirState) {
  const Arguments flags{"-b",
                        "8",
                        "--opt",
                        "soap",
                        "--opt-kwargs",
                        "max_side=32",
                        "--param-group",
                        "layer3:opt=muon",
                        "--lr",
                        "0.005",
                        "--sync-bn",
                        "--epochs",
                        "2"};
  ASSERT_TRUE(succeeds(run(mpirun(2) + train("two", flags)), {"2 ranks hold identical weights"}));
  const Arguments resumed = flags + Arguments{"--resume", at("two/last.1.safetensors")};
  ASSERT_TRUE(succeeds(run(mpirun(2) + train("again", resumed))));
  expect_same_run("again", "two");
  ASSERT_TRUE(succeeds(run(train("one", resumed))));
  expect_near(log_of("one")["train_loss"], log_of("two")["train_loss"], 2e-3);
  EXPECT_EQ(tensors_of("one").size(), tensors_of("two").size());
}

// With synchronised statistics, only rounding tells how the global batch was divided.
TEST_F(Ranks, ResumingOnMoreRanksKeepsTheBatchTheOrderAndTheSchedule) {
  const Arguments flags{"--sync-bn", "--lr", "0.005", "--warmup-epochs", "1", "--epochs", "2"};
  ASSERT_TRUE(succeeds(run(train("one", flags))));
  ASSERT_TRUE(succeeds(run(train("grown", flags + Arguments{"--time-limit", "0.001"})), {"Stopped"}));
  EXPECT_TRUE(is_refused(run(mpirun(3) + train("grown", flags)), {"global batch of 16", "3 ranks"}));
  ASSERT_TRUE(succeeds(run(mpirun(2) + train("grown", flags)), {"--batch-size 8 in place of 16"}));
  EXPECT_EQ(log_of("grown")["step"], log_of("one")["step"]);
  EXPECT_EQ(log_of("grown")["lr"], log_of("one")["lr"]);
  expect_near(log_of("grown")["train_loss"], log_of("one")["train_loss"], 1e-3);
}

TEST_F(Ranks, ASignalToAnyOfThemOrToTheLauncherStopsAllAtOneStep) {
  const Arguments flags{"-b", "8", "--epochs", "25"};
  ASSERT_TRUE(succeeds(run(mpirun(2) + train("whole", flags))));
  for (const bool to_launcher : {false, true}) {
    std::filesystem::remove(at("stopped/args.json"));
    Process job(mpirun(2) + train("stopped", flags));
    ASSERT_TRUE(job.run_until([&] { return std::filesystem::exists(at("stopped/args.json")); }));
    to_launcher ? ::kill(job.pid(), SIGUSR1) : ::kill(job.pid_of_rank(1), SIGTERM);
    EXPECT_TRUE(succeeds(job.wait(), {"Stopped after step"}));
  }
  {
    // mpirun may not leave its ranks the time to save, and then the run goes on from the checkpoint before.
    std::filesystem::remove(at("stopped/args.json"));
    Process job(mpirun(2) + train("stopped", flags));
    job.run_until([&] { return std::filesystem::exists(at("stopped/args.json")); });
    ::kill(job.pid(), SIGTERM);
    job.wait();
  }
  ASSERT_TRUE(succeeds(run(mpirun(2) + train("stopped", flags)), {"Resuming"}));
  expect_same_run("stopped", "whole");
}

TEST_F(Ranks, AStalledOneIsNamed) {
  for (const int stalled : {2, 0}) {
    const std::string output = "run" + std::to_string(stalled);
    Process job(mpirun(3) + train(output, {"-b", "4", "--epochs", "100000", "--timeout", "3"}));
    ASSERT_TRUE(job.run_until(has_checkpoint(output)));
    ::kill(job.pid_of_rank(stalled), SIGSTOP);
    EXPECT_TRUE(is_refused(job.wait(), {"at step", "no answer from rank " + std::to_string(stalled) + " on " +
                                                       host_name() + "\n"}));
  }
}

TEST_F(Ranks, MustStartWithTheSameSettingsAndData) {
  const Arguments then_another{":", "-np", "1"};
  EXPECT_TRUE(is_refused(run(mpirun(1) + train("run") + then_another + train("run", {"--lr", "0.5"})),
                         {"rank 1 on", "--lr 0.5", "rank 0 has 0.05"}));
  std::filesystem::copy(at("data"), at("copy"));
  // Only rank 0 needs to see the output folder.
  const Arguments elsewhere = train("run", {"--data", at("copy"), "--output", "/proc/nowhere"});
  EXPECT_TRUE(succeeds(run(mpirun(1) + train("run") + then_another + elsewhere)));
  write_split("train", kTrainImages, 77);
  EXPECT_TRUE(
      is_refused(run(mpirun(1) + train("other") + then_another + elsewhere), {"rank 1 on", "other images"}));
}

TEST_F(Ranks, AMistakeOnAllIsReportedOnce) {
  const Outcome outcome = run(mpirun(3) + train("run", {"--data", at("nowhere")}));
  EXPECT_TRUE(is_refused(outcome, {at("nowhere")}));
  EXPECT_EQ(outcome.err.find("kiln: "), outcome.err.rfind("kiln: ")) << outcome.err;
}

TEST_F(Ranks, BoundToOneCoreAreToldTheFlag) {
  if (std::thread::hardware_concurrency() < 2) GTEST_SKIP() << "one core is all that there is";
  const Arguments bound{"mpirun", "--allow-run-as-root", "--bind-to", "hwthread", "-np", "1"};
  EXPECT_TRUE(succeeds(run(bound + train("run", {"--epochs", "1"})), {"--bind-to none"}));
}

TEST_F(Ranks, SixteenShareFiveValidationImages) {
  write_split("t10k", 5, 2);
  ASSERT_TRUE(succeeds(run(mpirun(16) + train("run", {"-b", "2", "--epochs", "1"})),
                       {"16 ranks hold identical weights"}));
  const Json result = Json::parse(run(eval("run")).out);
  EXPECT_NEAR(result["top1"], log_of("run")["val_top1"].back(), 1e-6);
  EXPECT_NEAR(result["loss"], log_of("run")["val_loss"].back(), 1e-5);
}

TEST_F(Ranks, BenchAllreduceHasARowForEachSize) {
  const Json rows = Json::parse(run(mpirun(3) + Arguments{kKiln, "bench", "allreduce", "--max-bytes", "65536",
                                                          "--repeats", "1", "--json"})
                                    .out);
  ASSERT_EQ(rows.size(), 3);
  EXPECT_EQ(rows[2]["bytes"], 65536);
  EXPECT_DOUBLE_EQ(rows[2]["bus_gb_per_s"], rows[2]["algorithm_gb_per_s"].get<double>() * 4 / 3);
}

}  // namespace
}  // namespace kiln::testing
