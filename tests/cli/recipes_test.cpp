// The recipes' parts, and the backbone script's command line.
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/file.h"
#include "tiny_run.h"

namespace kiln::testing {
namespace {

using Json = nlohmann::json;

const Arguments kOneStep{"--epoch-size", "16", "--epochs", "1"};

class Recipes : public TinyRun {
 protected:
  Json args_of(const std::string& output) const { return Json::parse(read_file(at(output + "/args.json"))); }

  void expect_args(const std::string& output, const Json& expected) const {
    const Json args = args_of(output);
    for (const auto& [key, value] : expected.items()) EXPECT_EQ(args.at(key), value) << key;
  }

  /// Run in the test's folder, since the script's default output is a relative path.
  Arguments script(const Arguments& flags) const {
    return Arguments{"env",
                     "-C",
                     at(""),
                     kKiln,
                     "train",
                     "--model",
                     "cifar_resnet8",
                     "--train_data_dir",
                     at("data"),
                     "--threads",
                     "1",
                     "--cache-dir",
                     at("cache")} +
           flags;
  }
};

TEST_F(Recipes, EachLearnsAndEvalReproducesItsLog) {
  for (const std::string recipe : {"backbone", "step-decay", "ema"}) {
    ASSERT_TRUE(succeeds(run(train(recipe, {"--config", recipe, "--epochs", "6", "--warmup-epochs", "1",
                                            "--scale", "0.99", "1", "--bn-momentum", "0.2"}))));
    auto log = log_of(recipe);
    EXPECT_GT(log["val_top1"].back(), 90) << recipe;
    const Json result = Json::parse(run(eval(recipe)).out);
    EXPECT_NEAR(result["top1"], log["val_top1"].back(), 1e-6) << recipe;
    // kiln eval never smooths, and the backbone recipe does.
    EXPECT_EQ(std::abs(result["loss"].get<double>() - log["val_loss"].back()) > 1e-4, recipe == "backbone");
  }
}

TEST_F(Recipes, WeightDecayReachesWhatItIsToldTo) {
  ASSERT_TRUE(succeeds(run(train("first", kOneStep + Arguments{"--lr", "0"}))));
  const Arguments plain = kOneStep + Arguments{"--momentum", "0", "--sched", "constant"};
  ASSERT_TRUE(succeeds(run(train("none", plain + Arguments{"--weight-decay", "0"}))));
  const auto first = tensors_of("first");
  const auto undecayed = tensors_of("none");
  const std::string tensors[] = {"conv1.weight", "fc.weight", "bn1.weight", "bn1.running_var"};
  int reach = 0;
  for (const std::string scope : {"filters", "weights", "all"}) {
    ASSERT_TRUE(succeeds(run(train(scope, plain + Arguments{"--weight-decay", "2", "--decay-on", scope}))));
    const auto decayed = tensors_of(scope);
    ++reach;
    for (int i = 0; i < 4; ++i) {
      const std::string& name = tensors[i];
      EXPECT_NEAR(undecayed.at(name)[0] - decayed.at(name)[0], i < reach ? 0.05 * 2 * first.at(name)[0] : 0,
                  1e-6)
          << scope << " " << name;
    }
  }
}

TEST_F(Recipes, TheEmaWarmsUpAndMayTakeTheLiveStatistics) {
  ASSERT_TRUE(succeeds(run(train("first", kOneStep + Arguments{"--lr", "0"}))));
  const Arguments flags = kOneStep + Arguments{"--model-ema-decay", "0.9"};
  ASSERT_TRUE(succeeds(run(train("averaged", flags))));
  ASSERT_TRUE(succeeds(run(train("live", flags + Arguments{"--model-ema-live-bn"}))));
  auto live = tensors_of("live");
  EXPECT_NEAR(live["ema.fc.weight"].at(0),
              (2 * tensors_of("first")["fc.weight"][0] + 9 * live["fc.weight"][0]) / 11, 1e-6);
  EXPECT_EQ(live["ema.bn1.running_mean"], live["bn1.running_mean"]);
  EXPECT_NEAR(tensors_of("averaged")["ema.bn1.running_mean"].at(0), live["bn1.running_mean"][0] * 9 / 11,
              1e-6);
}

TEST_F(Recipes, ValidationLeavesTheTrainingStateAlone) {
  ASSERT_TRUE(succeeds(run(train("validated", {"--model-ema-decay", "0.9"}))));
  for (const char* file : {"data/t10k-images-idx3-ubyte", "data/t10k-labels-idx1-ubyte"})
    std::filesystem::remove(at(file));
  ASSERT_TRUE(succeeds(run(train("blind", {"--model-ema-decay", "0.9", "--val-fraction", "0"})),
                       {"0 validation images"}));
  EXPECT_TRUE(tensors_of("validated") == tensors_of("blind"));
}

TEST_F(Recipes, TheSmoothedLossAndTheBestEpochSurviveAResume) {
  const Arguments flags{"--epoch-size", "16", "--sched", "constant", "--epochs"};
  ASSERT_TRUE(succeeds(run(train("run", flags + Arguments{"3"}))));
  ASSERT_TRUE(succeeds(run(train("run", flags + Arguments{"15"})), {"Resuming"}));
  ASSERT_TRUE(succeeds(run(train("whole", flags + Arguments{"15"}))));
  expect_same_run("run", "whole");

  auto log = log_of("run");
  double smoothed = log["train_loss"].at(0);
  for (size_t step = 0; step < 15; ++step) {
    smoothed = 0.9 * smoothed + 0.1 * log["train_loss"].at(step);
    EXPECT_NEAR(log["smoothed_loss"].at(step), smoothed, 1e-6);
  }
  const auto best = std::ranges::max(std::views::iota(0, 15), {}, [&](int epoch) {
    return std::pair(log["val_top1"].at(epoch), -log["val_loss"].at(epoch));
  });
  EXPECT_TRUE(read_file(at("run/best.txt")).starts_with("epoch " + std::to_string(best + 1) + "\n"));
}

TEST_F(Recipes, AShortEpochRunsOnThroughTheData) {
  ASSERT_TRUE(succeeds(run(train("passes", {"--sched", "constant", "--epochs", "2"}))));
  ASSERT_TRUE(
      succeeds(run(train("thirds", {"--sched", "constant", "--epochs", "3", "--epoch-size", "130"}))));
  EXPECT_EQ(log_of("thirds")["step"], (Column{8, 16, 24}));
  EXPECT_TRUE(tensors_of("passes") == tensors_of("thirds"));
}

TEST_F(Recipes, AResumedWarmUpKeepsTheRanksThatItBeganOn) {
  const Arguments flags{"--warmup-per-rank",    "--warmup-epochs", "4", "--epoch-size", "16", "--lr", "0.4",
                        "--cosine-after-warmup"};
  ASSERT_TRUE(
      succeeds(run(train("run", flags + Arguments{"-b", "4", "--grad-accum-steps", "4", "--epochs", "1"}))));
  ASSERT_TRUE(succeeds(run(train("run", flags + Arguments{"--epochs", "5"}))));
  EXPECT_EQ(log_of("run")["lr"], (Column{0.1, 0.175, 0.25, 0.325, 0.4}));
}

TEST_F(Recipes, AScaledRateOverridesARecipesGivenOne) {
  ASSERT_TRUE(succeeds(run(script(
      kOneStep + Arguments{"--config", "step-decay", "-b", "16", "--output", "run", "--lr-base", "0.32"}))));
  EXPECT_EQ(log_of("run")["lr"], Column{0.02});
}

TEST_F(Recipes, AConfigFileKeepsWhatIsInsideQuotes) {
  write_file(at("a.toml"),
             "freeze = \"^(conv1|#, x)\\\\.\" # it's a regex\nmean = [\n  0.1, # red\n  0.2,\n  0.3,\n]\n");
  ASSERT_TRUE(succeeds(run(train("run", kOneStep + Arguments{"--config", at("a.toml")}))));
  expect_args("run", {{"freeze", "^(conv1|#, x)\\."}, {"mean", {0.1, 0.2, 0.3}}});
  write_file(at("b.toml"), "\nsched = \"step\n");
  EXPECT_TRUE(is_refused(run(train("run", {"--config", at("b.toml")})), {"b.toml", "line 2"}));
}

TEST_F(Recipes, TheBackboneScriptBringsItsDefaults) {
  ASSERT_TRUE(succeeds(run(script({"--time-limit", "0.001"}))));
  expect_args("checkpoints", {{"num-classes", 1000},
                              {"batch-size", 128},
                              {"epochs", 120},
                              {"lr", nullptr},
                              {"lr-base", 0.1},
                              {"sched", "cosine"},
                              {"warmup-epochs", 5},
                              {"momentum", 0.9},
                              {"weight-decay", 2e-4},
                              {"smoothing", 0.1},
                              {"mixup", 0.2},
                              {"precision", "auto"}});
}

TEST_F(Recipes, EachFlagOfTheBackboneScriptKeepsItsMeaning) {
  const Arguments flags{"--validation_data_dir",
                        at("data"),
                        "--num_classes",
                        "3",
                        "--train_dataset_size",
                        "100",
                        "--batch_size=32",
                        "--num_epochs",
                        "1",
                        "-lr",
                        "0.4",
                        "--schedule",
                        "piecewise_short",
                        "--momentum",
                        "0.8",
                        "--l2_weight_decay",
                        "3e-4",
                        "--label_smoothing",
                        "0.2",
                        "--mixup_alpha",
                        "0",
                        "-fp32",
                        "-xla_off",
                        "--model_dir",
                        "first"};
  ASSERT_TRUE(succeeds(run(script(flags))));
  expect_args("first", {{"num-classes", 3},
                        {"sched", "piecewise_short"},
                        {"momentum", 0.8},
                        {"weight-decay", 6e-4},
                        {"smoothing", 0.2},
                        {"mixup", 0},
                        {"precision", "fp32"}});
  EXPECT_EQ(log_of("first")["lr"], Column{0.05});

  const Arguments more{"--resume_from", "first",     "--num_epochs",       "2",
                       "--fp32",        "--xla_off", "--learning_rate=0.8"};
  ASSERT_TRUE(succeeds(run(script(flags + more + Arguments{"--model_dir", "resumed"})), {"Resuming"}));
  EXPECT_EQ(log_of("resumed")["step"], (Column{3, 6}));
  EXPECT_EQ(log_of("resumed")["lr"], (Column{0.05, 0.1}));
  EXPECT_TRUE(succeeds(run(script(flags + more + Arguments{"--model_dir", "tuned", "--fine_tune"})),
                       {"head is new"}));

  EXPECT_TRUE(is_refused(run(script({"-lr", "fast"})), {"kiln: -lr"}));
  EXPECT_TRUE(is_refused(run(script({"--l2_weight_decay"})), {"--l2_weight_decay"}));
  EXPECT_TRUE(is_refused(run(script({"--fine_tune"})), {"--initial-checkpoint"}));
  EXPECT_TRUE(is_refused(run(script({"--num_epoch", "3"})), {"--num_epoch"}));
}

}  // namespace
}  // namespace kiln::testing
