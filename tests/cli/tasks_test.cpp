// Tasks other than classification, through the one trainer.
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "io/safetensors.h"
#include "tiny_run.h"

namespace kiln::testing {
namespace {

using Json = nlohmann::json;

class Tasks : public TinyRun {
 protected:
  // Any network that gives a vector can count, and AlexNet is too large to be quick.
  const Arguments counting_{"--task", "counting", "--logits-dim", "8", "--lr", "0.002", "--epochs", "2"};
  const Arguments probe_{
      "--config", "counting-probe", "--model", "alexnet_counter", "--img-size", "36", "--crop",
      "none",     "--lr",           "0.003"};

  static Arguments with_program(Arguments arguments, const std::string& program) {
    arguments[0] = program;
    return arguments;
  }
};

TEST_F(Tasks, CountingLogsItsTermsAndResumesExactly) {
  const Arguments flags = counting_ + Arguments{"--model-ema-decay", "0.9", "--precision", "fp16"};
  ASSERT_TRUE(succeeds(run(train("whole", flags)), {"task counting"}));
  auto log = log_of("whole");
  EXPECT_FALSE(log.contains("val_top1"));
  for (size_t epoch = 0; epoch < 2; ++epoch)
    EXPECT_NEAR(log["train_loss"][epoch], log["train_matching"][epoch] + log["train_hinge"][epoch], 1e-3);
  EXPECT_LT(log["train_loss"][1], log["train_loss"][0]);
  for (const char* term : {"reduced_mean", "tile_mean", "distance_dy_tx", "distance_dx_ty", "distance_dx_dy"})
    EXPECT_TRUE(std::isfinite(log.at(std::string("train_") + term).at(1))) << term;

  ASSERT_TRUE(succeeds(run(train("stopped", flags + Arguments{"--time-limit", "0.001"})), {"Stopped"}));
  ASSERT_TRUE(succeeds(run(train("stopped", flags + Arguments{"--workers", "3"}))));
  expect_same_run("stopped", "whole");
}

TEST_F(Tasks, CountingTakesAFolderWithNoLabels) {
  std::filesystem::create_directory(at("flat"));
  for (int i = 0; i < 16; ++i) write_file(at("flat/" + std::to_string(i) + ".png"), png_of(i % 3, i));
  EXPECT_TRUE(succeeds(run(train("run", counting_ + Arguments{"--data", at("flat"), "--img-size", "12"}))));
  EXPECT_TRUE(is_refused(run(eval("run")), {"last.safetensors", "counting", "--initial-checkpoint"}));
  // The trunk carries over to a classifier, under a new head.
  ASSERT_TRUE(succeeds(run(train("tuned", {"--initial-checkpoint", at("run"), "--epochs", "1"}))));
  const std::string report = read_file(at("tuned/warm_start.txt"));
  EXPECT_NE(report.find("conv1.weight\tloaded"), std::string::npos) << report;
  EXPECT_NE(report.find("fc.weight\tnot loaded"), std::string::npos) << report;
}

TEST_F(Tasks, MistakesAreNamed) {
  const auto refused = [&](const Arguments& flags, std::initializer_list<std::string_view> parts) {
    return is_refused(run(train("run", flags)), parts);
  };
  EXPECT_TRUE(refused(counting_ + Arguments{"-b", "7"}, {"--batch-size", "multiple of 2"}));
  EXPECT_TRUE(refused(counting_ + Arguments{"--img-size", "11"}, {"--img-size", "even, not 11x11"}));
  EXPECT_TRUE(refused({"--margin", "3"}, {"--margin", "classification"}));
  EXPECT_TRUE(refused({"--task", "juggling"}, {"--task", "counting"}));
  EXPECT_TRUE(refused({"--task", "probe"}, {"cifar_resnet8", "no layers"}));
  EXPECT_TRUE(refused(probe_ + Arguments{"--probe-layers", "fc7"}, {"fc7", "conv1, conv2"}));
  ASSERT_TRUE(succeeds(run(train("run", {"--epochs", "1"}))));
  EXPECT_TRUE(refused(counting_, {"--task", "cannot be resumed"}));
}

TEST_F(Tasks, AProbeTrainsItsClassifiersAlone) {
  const Arguments flags = probe_ + Arguments{"--probe-layers", "conv1", "conv3"};
  ASSERT_TRUE(succeeds(run(train("run", flags)), {"Frozen"}));
  auto log = log_of("run");
  EXPECT_TRUE(std::isnan(log["val_top1"][0]));  // Every second epoch, and the last.
  EXPECT_GT(log["val_conv1_top1"][2], 60);      // Chance is 33.
  EXPECT_EQ(log["val_top1"][2], std::max(log["val_conv1_top1"][2], log["val_conv3_top1"][2]));

  const auto before = io::read_safetensors(at("run/last.1.safetensors")).tensors;
  for (const auto& [name, values] : tensors_of("run")) {
    if (name.starts_with("optimizer.")) continue;
    EXPECT_EQ(values != before.at(name).values, name.starts_with("probe.")) << name;
  }
  // The checkpoint knows its task and layers.
  const Json result = Json::parse(run(eval("run")).out);
  EXPECT_NEAR(result.at("conv3_top1"), log["val_conv3_top1"][2], 1e-6);
  EXPECT_FALSE(result.contains("conv2_top1"));
}

TEST_F(Tasks, AUsersOwnTaskGetsTheWholeTrainer) {
  const std::string program = PROGRAMS "/kiln_rotation";
  const Arguments flags{"--task", "rotation", "--model-ema-decay", "0.5", "--crop", "none", "--hflip", "0"};
  ASSERT_TRUE(succeeds(run(with_program(train("run", flags), program))));
  auto log = log_of("run");
  // Two images in three have stripes, whose place tells all four turns apart. Chance is 25%.
  EXPECT_GT(log["train_accuracy"].back(), 35);
  EXPECT_EQ(log["ema_val_accuracy"].size(), 3);
  const Json result = Json::parse(run(with_program(eval("run"), program)).out);
  EXPECT_NEAR(result.at("accuracy"), log["val_accuracy"].back(), 1e-6);
  EXPECT_TRUE(is_refused(run(eval("run")), {"last.safetensors", "unknown task 'rotation'"}));
}

#ifdef KILN_MPI
TEST_F(Tasks, CountingOnTwoRanksResumesExactly) {
  const auto on_two = [&](const std::string& output, const Arguments& flags) {
    return run(mpirun(2) + train(output, counting_ + Arguments{"-b", "8"} + flags));
  };
  ASSERT_TRUE(succeeds(on_two("whole", {}), {"identical weights"}));
  ASSERT_TRUE(succeeds(on_two("stopped", {"--time-limit", "0.001"}), {"Stopped"}));
  ASSERT_TRUE(succeeds(on_two("stopped", {})));
  expect_same_run("stopped", "whole");
}
#endif

#ifdef KILN_CUDA
const std::string kStandin = PROGRAMS "/kiln_standin";

TEST_F(Tasks, CountingOnTheStandInMatchesTheCpu) {
  const Arguments flags = counting_ + Arguments{"--precision", "fp32", "--no-tf32", "--epoch-size", "32"};
  ASSERT_TRUE(succeeds(run(train("cpu", flags))));
  ASSERT_TRUE(succeeds(run(train("gpu", flags, kStandin))));
  const double expected = log_of("cpu")["train_loss"].at(1);
  EXPECT_NEAR(log_of("gpu")["train_loss"].at(1), expected, 1e-3 * expected);
}

TEST_F(Tasks, CountingAndItsProbePlanAtFullSize) {
  for (const char* task : {"counting", "probe"})
    EXPECT_TRUE(succeeds(run({kKiln, "plan", "--model", "alexnet_counter", "--task", task, "-b", "256"})));
}

using SlowTasks = Tasks;

TEST_F(SlowTasks, TheCountingRecipeStepsOnTheStandIn) {
  const Arguments flags{"--config",
                        "counting",
                        "--model",
                        "alexnet_counter",
                        "--img-size",
                        "72",
                        "-b",
                        "2",
                        "--epochs",
                        "1",
                        "--epoch-size",
                        "4",
                        "--lr",
                        "1e-4",
                        "--precision",
                        "fp32",
                        "--no-tf32",
                        "--lrn_enabled",
                        "--drop_enabled"};
  ASSERT_TRUE(succeeds(run(train("cpu", flags))));
  ASSERT_TRUE(succeeds(run(train("gpu", flags, kStandin))));
  for (const char* column : {"train_loss", "train_tile_mean"}) {
    const double expected = log_of("cpu")[column].at(0);
    EXPECT_NEAR(log_of("gpu")[column].at(0), expected, 1e-3 * expected);
  }
}
#endif

}  // namespace
}  // namespace kiln::testing
