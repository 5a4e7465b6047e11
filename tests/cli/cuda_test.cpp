// The whole program through the CUDA back end, on the stand-in runtime; and `kiln plan` on the real cuDNN.
#include <nlohmann/json.hpp>

#include "tiny_run.h"

namespace kiln::testing {
namespace {

using Json = nlohmann::json;
using WithCuda = TinyRun;

const std::string kStandin = PROGRAMS "/kiln_standin";

TEST_F(WithCuda, TrainingMatchesTheCpuAndResumesOnIt) {
  const Arguments flags{"--precision",       "fp32", "--no-tf32", "--lr", "0.005", "--epochs", "2",
                        "--model-ema-decay", "0.9",  "--mixup",   "0.5"};
  ASSERT_TRUE(succeeds(run(train("cpu", flags))));
  ASSERT_TRUE(succeeds(run(train("gpu", flags, kStandin)), {"sm_90"}));
  ASSERT_TRUE(succeeds(run(train("both", flags + Arguments{"--resume", at("gpu/last.1.safetensors")})),
                       {"--device was"}));
  for (const char* output : {"gpu", "both"}) {
    for (const char* column : {"train_loss", "val_loss", "ema_val_loss"}) {
      EXPECT_NEAR(log_of(output)[column].at(1), log_of("cpu")[column].at(1), 2e-3) << output << " " << column;
    }
  }
  const Json result =
      Json::parse(run(eval("gpu", {"--precision", "fp32", "--no-tf32", "-b", "13"}, kStandin)).out);
  EXPECT_NEAR(result["loss"], log_of("gpu")["val_loss"].back(), 1e-5);
}

TEST_F(WithCuda, ADeterministicRunResumesBitForBit) {
  const Arguments flags{"--deterministic", "--precision", "fp16", "--epochs", "1"};
  ASSERT_TRUE(succeeds(run(train("whole", flags, kStandin))));
  ASSERT_TRUE(
      succeeds(run(train("stopped", flags + Arguments{"--time-limit", "0.001"}, kStandin)), {"Stopped"}));
  ASSERT_TRUE(succeeds(run(Arguments{"env", "KILN_STANDIN_SEED=9"} + train("stopped", flags, kStandin))));
  expect_same_run("stopped", "whole");
}

TEST_F(WithCuda, FusedEnginesAreTunedCachedAndOptional) {
  const Arguments flags{"--precision", "fp16", "--lr", "0.005", "--epochs", "1"};
  const Outcome plain =
      run(train("plain", flags + Arguments{"--no-fused-engines", "--no-engine-cache"}, kStandin));
  ASSERT_TRUE(succeeds(plain));
  EXPECT_EQ(plain.err.find("fused patterns"), std::string::npos);
  EXPECT_FALSE(std::filesystem::exists(at("cache/kiln")));
  ASSERT_TRUE(succeeds(run(train("fused", flags + Arguments{"--recompute", "--wgrad-stream"}, kStandin)),
                       {"fused patterns"}));
  EXPECT_FALSE(std::filesystem::is_empty(at("cache/kiln")));
  for (const char* column : {"train_loss", "val_loss"})
    EXPECT_NEAR(log_of("fused")[column].at(0), log_of("plain")[column].at(0), 1e-2) << column;
}

TEST_F(WithCuda, ABatchThatDoesNotFitIsToldOneThatDoes) {
  const Arguments small_card{"env", "KILN_STANDIN_MEMORY_BYTES=5000000"};
  const Outcome refusal = run(small_card + train("run", {"-b", "200", "--epochs", "1"}, kStandin));
  ASSERT_TRUE(is_refused(refusal, {"a batch of 200 needs", " fits", "--recompute"}));
  const int fits = std::stoi(refusal.err.substr(refusal.err.rfind("--batch-size") + 12));
  EXPECT_TRUE(
      succeeds(run(small_card + train("run", {"-b", std::to_string(fits), "--epochs", "1"}, kStandin))));
}

TEST(Plan, RealCudnnPlansEveryConvolutionOfResNet50) {
  for (const char* target : {"h100", "a100"}) {
    for (const char* precision : {"fp32", "bf16", "fp16"}) {
      const Outcome outcome = run({kKiln, "plan", "--model", "resnet50", "-b", "256", "--precision",
                                   precision, "--target", target, "--json"});
      ASSERT_TRUE(succeeds(outcome));
      const Json plan = Json::parse(outcome.out);
      EXPECT_EQ(plan["convolutions_planned"], 3 * 23 - 1);  // The stem needs no data gradient.
      EXPECT_NEAR(plan["flops_per_image"], 24.4e9, 0.2e9);
      EXPECT_EQ(plan["launches"], plan["steps"].size());
    }
  }
}

TEST(Plan, ResNet50MeetsItsBudgetsOnAnH100) {
  for (const auto& [precision, launches, bytes] :
       {std::tuple("bf16", 481, 335e6), std::tuple("fp16", 365, 290e6)}) {
    const Json plan = Json::parse(
        run({kKiln, "plan", "--model", "resnet50", "-b", "256", "--precision", precision, "--json"}).out);
    EXPECT_LE(plan["launches"], launches) << precision;
    EXPECT_LE(plan["bytes_per_image"], bytes) << precision;
    EXPECT_LE(plan["arena_bytes"], 256 * 45e6) << precision;
  }
}

TEST(Plan, RealCudnnPlansEveryModelForAnH100) {
  for (const Json& model : Json::parse(run({kKiln, "models", "--json"}).out)) {
    EXPECT_TRUE(succeeds(
        run({kKiln, "plan", "--model", model["name"], "-b", "64", "--target", "h100", "--no-fused-engines"})))
        << model["name"];
  }
}

TEST(Plan, ModelsScalingUpToTheRanksAskedFor) {
  const Arguments command{kKiln, "plan", "--model", "resnet18", "--ranks", "24", "--network-bandwidth", "1"};
  const Json rows = Json::parse(run(command + Arguments{"--json"}).out)["modelled_scaling"];
  ASSERT_EQ(rows.size(), 5);
  EXPECT_EQ(rows[4]["ranks"], 24);
  EXPECT_GT(rows[2]["efficiency"], 0.99);  // One node.
  EXPECT_LT(rows[3]["efficiency"], 0.5);
  EXPECT_NE(run(command).out.find("A model of scaling"), std::string::npos);
}

}  // namespace
}  // namespace kiln::testing
