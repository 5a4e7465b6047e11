// The whole program through the CUDA back end, on the stand-in runtime; and `kiln plan` on the real cuDNN.
#include <csignal>
#include <map>
#include <nlohmann/json.hpp>

#include "tiny_run.h"

namespace kiln::testing {
namespace {

using Json = nlohmann::json;
using WithCuda = TinyRun;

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

TEST_F(WithCuda, MatrixRulesAndAnAverageToEvaluateRunInTheGraph) {
  const Arguments flags{"--precision",
                        "fp32",
                        "--no-tf32",
                        "--lr",
                        "0.002",
                        "--epochs",
                        "1",
                        "--epoch-size",
                        "80",
                        "--opt",
                        "muon",
                        "--param-group",
                        "^fc:opt=soap,refresh_every=2,eps=0.01",
                        "--param-group",
                        "bn:opt=schedulefree",
                        "--tensor-interval",
                        "2"};
  ASSERT_TRUE(succeeds(run(train("cpu", flags))));
  ASSERT_TRUE(succeeds(run(train("gpu", flags, kStandin)), {"stay on the device"}));
  for (const char* column : {"train_loss", "val_loss"})
    EXPECT_NEAR(log_of("gpu")[column].at(0), log_of("cpu")[column].at(0), 2e-3) << column;
}

TEST_F(WithCuda, MuonPlansUnderFivePercentOfAnH100sRoofline) {
  const Json plan = Json::parse(run({kKiln, "plan", "--model", "resnet50", "-b", "256", "--precision", "bf16",
                                     "--opt", "muon", "--json"})
                                    .out);
  EXPECT_LT(plan["update_share_of_roofline"], 0.05);
  EXPECT_LT(plan["update_launches"], 200);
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
  // cuDNN takes a twentieth of it only as the first convolution runs, as it would of a T4.
  const Arguments small_card{"env", "KILN_STANDIN_MEMORY_BYTES=5000000", "KILN_STANDIN_LIBRARY_BYTES=250000"};
  const Outcome refusal = run(small_card + train("run", {"-b", "200", "--epochs", "1"}, kStandin));
  ASSERT_TRUE(is_refused(refusal, {"a batch of 200 needs", " fits", "--recompute"}));
  const int fits = std::stoi(refusal.err.substr(refusal.err.rfind("--batch-size") + 12));
  EXPECT_TRUE(
      succeeds(run(small_card + train("run", {"-b", std::to_string(fits), "--epochs", "1"}, kStandin))));
}

TEST_F(WithCuda, CtrlCEndsTheTuningAndTheNextRunGoesOn) {
  const Arguments command =
      train("run", {"--epochs", "1", "--precision", "fp16", "--epoch-size", "32"}, kStandin);
  Process job(Arguments{"env", "KILN_STANDIN_COMPILE_MILLISECONDS=500"} + command +
              Arguments{"--tune-seconds", "500"});
  ASSERT_TRUE(job.run_until([&] { return std::filesystem::exists(at("cache/kiln")); }));
  ::kill(job.pid(), SIGINT);
  EXPECT_TRUE(succeeds(job.wait(), {"for up to 500 s", "Stopped while choosing"}));
  EXPECT_FALSE(std::filesystem::exists(at("run/finished")));
  EXPECT_TRUE(succeeds(run(command + Arguments{"--explain-engines"}),
                       {"for up to 45 s", "sums in 16 bits", "; used", "Finished"}));
}

TEST_F(WithCuda, ATuringCardNeedsNoFlag) {
  const Arguments t4{"env", "KILN_STANDIN_COMPUTE_CAPABILITY=75"};
  EXPECT_TRUE(succeeds(run(t4 + train("run", {"--epochs", "1", "--epoch-size", "32"}, kStandin)),
                       {"sm_75", "; fp16;"}));
  EXPECT_TRUE(succeeds(run(t4 + eval("run", {}, kStandin))));
  EXPECT_TRUE(succeeds(
      run(t4 + Arguments{kStandin, "bench", "kernels", "--filter", "softmax", "--shape", "4x1x1x16"})));
}

TEST_F(WithCuda, TheSelftestNamesTheEnginesThatWonAndWhatItCannotShow) {
  const Outcome outcome =
      run({kStandin, "selftest", "--filter", "fused_engines_train", "--tune-seconds", "0"});
  ASSERT_TRUE(succeeds(outcome));
  for (const char* part :
       {"| no engine   | no engine   | ok ", "conv_data_gradient+sums fp16", ": engine 1 ", "cannot show"})
    EXPECT_NE(outcome.out.find(part), std::string::npos) << part << outcome.out;
}

TEST(Plan, ForAT4IsInFp16AndRefusesBf16) {
  const Arguments command{kKiln, "plan", "--model", "resnet50", "--target", "t4"};
  const Outcome outcome = run(command);
  ASSERT_TRUE(succeeds(outcome));
  EXPECT_NE(outcome.out.find("Tesla T4 in fp16"), std::string::npos);
  EXPECT_TRUE(succeeds(run(command + Arguments{"--precision", "fp32", "-b", "64"})));
  EXPECT_TRUE(is_refused(run(command + Arguments{"--precision", "bf16"}), {"sm_75", "--precision fp16"}));
}

TEST(Plan, AnFp32LayerKeepsItsTensorCoresThoughItNeedsALargeWorkspace) {
  const Json plan = Json::parse(
      run({kKiln, "plan", "--model", "resnet50", "-b", "768", "--precision", "fp32", "--no-fuse", "--json"})
          .out);
  EXPECT_EQ(plan["convolutions_without_tensor_cores"], 0);
  EXPECT_GT(plan["workspace_bytes"], 1 << 30);
}

TEST(Plan, RealCudnnPlansEveryConvolutionOfResNet50) {
  for (const char* target : {"h100", "a100"}) {
    for (const char* precision : {"fp32", "bf16", "fp16"}) {
      const Outcome outcome =
          run({kKiln, "plan", "--model", "resnet50", "-b", "256", "--precision", precision, "--target",
               target, "--gram-tail", "never", "--no-own-products", "--json"});
      ASSERT_TRUE(succeeds(outcome));
      const Json plan = Json::parse(outcome.out);
      EXPECT_EQ(plan["convolutions_planned"], 3 * 23 - 1);  // The stem needs no data gradient.
      EXPECT_NEAR(plan["flops_per_image"], 24.6e9, 0.2e9);
      EXPECT_EQ(plan["launches"], plan["steps"].size());
    }
  }
}

Json resnet50_plan(const Arguments& flags) {
  return Json::parse(run(Arguments{kKiln, "plan", "--model", "resnet50", "-b", "256", "--json"} + flags).out);
}

TEST(Plan, ResNet50MeetsItsBudgetsOnAnH100) {
  for (const auto& [precision, launches, bytes] :
       {std::tuple("bf16", 460, 240e6), std::tuple("fp16", 440, 217e6)}) {
    const Json plan = resnet50_plan({"--precision", precision});
    EXPECT_LE(plan["launches"], launches) << precision;
    EXPECT_LE(plan["bytes_per_image"], bytes) << precision;
    EXPECT_LE(plan["arena_bytes"], 256 * 31e6) << precision;
    EXPECT_EQ(plan["convolutions_without_tensor_cores"], 0) << precision;
    // Of the four stages, the last has too few pixels to pay for its small matrices.
    std::map<std::string, int> tails;
    for (const Json& step : plan["steps"]) {
      if (step["kernel"] == "gram_moments") ++tails[step["layer"].get<std::string>().substr(0, 6)];
    }
    EXPECT_EQ(tails, (std::map<std::string, int>{{"layer1", 3 + 1}, {"layer2", 4}, {"layer3", 6}}));
  }
}

TEST(Plan, TheSwitchesTakeTheRewritesAwayOneByOne) {
  const Json libraries = resnet50_plan({"--no-own-products"});
  EXPECT_EQ(libraries["own_products"], 0);
  EXPECT_NEAR(libraries["bytes_per_image"], 292.5e6, 2e6);
  EXPECT_NEAR(resnet50_plan({"--no-own-products", "--gram-tail", "never"})["bytes_per_image"], 328e6, 1e6);
}

TEST(Plan, TheEstimateAddsLaunchesAndWorkspaceToTheRoofline) {
  const Json plan = resnet50_plan({"--precision", "fp32"});
  const auto seconds = [&](const char* rate) { return 256 / plan[rate].get<double>(); };
  const double workspace = 256 * plan["workspace_bytes_per_image"].get<double>() / 3e12;
  EXPECT_GT(workspace, 1e-4);
  EXPECT_NEAR(seconds("estimated_images_per_s") - seconds("roofline_images_per_s"),
              2.5e-6 * plan["launches"].get<double>() + workspace, 1e-7);
}

void expect_a_plan(const std::string& model, const Arguments& flags) {
  EXPECT_TRUE(succeeds(
      run(Arguments{kKiln, "plan", "--model", model, "-b", "32", "--target", "h100", "--no-fused-engines"} +
          flags)))
      << model;
}

TEST(Plan, RealCudnnPlansTheOlderFamiliesForAnH100) {
  for (const char* model : {"resnet18d", "resnetv2_50", "darknet53", "pose_hrnet_w18", "condconv_resnet20",
                            "wrn_16_4", "alexnet_counter", "airbench"})
    expect_a_plan(model, {});
}

// A card first compiles each step without kiln's own kernels, so cuDNN must have those convolutions too.
TEST(SlowPlan, RealCudnnPlansEveryModelForAnH100InBf16) {
  for (const Json& model : Json::parse(run({kKiln, "models", "--json"}).out))
    expect_a_plan(model["name"], {"--precision", "bf16", "--no-own-depthwise", "--no-own-products"});
}

TEST(SlowPlan, RealCudnnPlansEveryModelForAnH100InFp16) {
  for (const Json& model : Json::parse(run({kKiln, "models", "--json"}).out))
    expect_a_plan(model["name"], {"--precision", "fp16"});
}

// The budget is what a step would move with plain convolutions, and one pass for all that lies between two.
TEST(Plan, TodaysNetworksMeetTheirBudgetsOnAnH100) {
  const std::map<std::string, double> megabytes{
      {"wide_resnet50_2", 434},       {"resnext50_32x4d", 434}, {"seresnet50", 375},
      {"regnety_016", 253},           {"mobilenetv2_100", 189}, {"mobilenetv3_large_100", 130},
      {"mobilenetv4_conv_small", 56}, {"efficientnet_b0", 204}, {"tf_efficientnetv2_s", 694},
      {"convnext_atto", 83},          {"convnext_tiny", 290},   {"convnextv2_nano", 213}};
  for (const auto& [model, budget] : megabytes) {
    const Outcome outcome =
        run({kKiln, "plan", "--model", model, "-b", "256", "--no-fused-engines", "--json"});
    ASSERT_TRUE(succeeds(outcome)) << model;
    EXPECT_LE(Json::parse(outcome.out)["bytes_per_image"], budget * 1e6) << model;
  }
}

TEST(Plan, PrintsTheGraphAfterAnyPass) {
  const Arguments command{kKiln, "plan", "--model", "resnet18", "-b", "2", "--graph"};
  const auto has = [&](const Arguments& pass, const char* text) {
    const Outcome outcome = run(command + pass);
    EXPECT_TRUE(succeeds(outcome));
    return outcome.out.find(text) != std::string::npos;
  };
  EXPECT_TRUE(has({}, "= relu("));
  EXPECT_FALSE(has({"norm-tails"}, "= relu("));
  EXPECT_TRUE(has({"norm-tails"}, "= batch_norm+add+relu("));
  EXPECT_FALSE(has({"chains"}, "_filter_gradient("));
  EXPECT_TRUE(has({"gradients"}, "_filter_gradient("));
  EXPECT_TRUE(has({"arena"}, "= check_gradients("));
  EXPECT_TRUE(is_refused(run(command + Arguments{"tails"}), {"--graph", "norm-tails"}));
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
