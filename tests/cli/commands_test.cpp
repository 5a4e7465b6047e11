// The command-line contract.
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "tiny_run.h"

namespace kiln::testing {
namespace {

using Json = nlohmann::json;

class Commands : public TinyRun {
 protected:
  void write_class_folders(const std::string& root, int per_class) const {
    const std::string names[] = {"columns", "rows", "static"};
    for (int label = 0; label < 3; ++label) {
      std::filesystem::create_directories(at(root + "/" + names[label]));
      for (int i = 0; i < per_class; ++i) {
        write_file(at(root + "/" + names[label] + "/" + std::to_string(i) + ".png"),
                   png_of(label, per_class * 1000 + label * 100 + i));
      }
    }
  }
};

TEST_F(Commands, TrainLearnsAndEvalReproducesItsLog) {
  ASSERT_TRUE(succeeds(run(train("run", {"--model-ema-decay", "0.9"})), {"CPU", "epoch 3/3"}));
  auto log = log_of("run");
  EXPECT_EQ(log["epoch"], (Column{1, 2, 3}));
  EXPECT_EQ(log["step"].back(), 3 * kStepsPerEpoch);
  EXPECT_GT(log["val_top1"].back(), 95);
  EXPECT_EQ(log["val_top5"].back(), 100);  // There are only three classes.
  for (const char* column : {"lr", "train_loss", "train_top1", "images_per_s"})
    EXPECT_GT(log.at(column).at(2), 0) << column;
  EXPECT_EQ(Json::parse(read_file(at("run/args.json")))["model-ema-decay"], 0.9);
  EXPECT_TRUE(std::filesystem::exists(at("run/best.safetensors")));

  for (const char* batch : {"1", "7", "500"}) {
    const Json result = Json::parse(run(eval("run", {"-b", batch})).out);
    EXPECT_EQ(result["images"], kValidationImages);
    EXPECT_NEAR(result["top1"], log["val_top1"].back(), 1e-6);
    EXPECT_NEAR(result["loss"], log["val_loss"].back(), 1e-5);
  }
  EXPECT_NEAR(Json::parse(run(eval("run", {"--use-ema"})).out)["loss"], log["ema_val_loss"].back(), 1e-5);
}

TEST_F(Commands, ClassFoldersTrainAndPredictByName) {
  write_class_folders("images/train", 32);
  write_class_folders("images/val", 5);
  write_file(at("images/train/rows/broken.jpg"), "not an image");
  write_file(at("images/val/rows/empty.png"), "");
  ASSERT_TRUE(succeeds(
      run(train("run", {"--data", at("images"), "--img-size", "12", "--crop", "none", "--epochs", "8"})),
      {"broken.jpg", "empty.png"}));
  EXPECT_EQ(log_of("run")["val_top1"].back(), 100.0 * 15 / 16);

  const Outcome outcome = run({kKiln, "predict", "--checkpoint", at("run/last.safetensors"), "--json", "-b",
                               "2", at("images/val/rows/0.png"), at("images/val/rows/empty.png"),
                               at("images/val/static/1.png"), at("images/val/columns/2.png")});
  EXPECT_TRUE(is_refused(outcome, {"empty.png"}));
  std::istringstream lines(outcome.out);
  for (const std::string label : {"rows", "", "static", "columns"}) {
    Json line;
    lines >> line;
    EXPECT_TRUE(line["file"].get<std::string>().starts_with(at("images/val/" + label)));
    EXPECT_EQ(line.contains("error"), label.empty());
    if (label.empty()) continue;
    const Json& top = line["top"];
    ASSERT_EQ(top.size(), 3);
    EXPECT_EQ(top[0]["label"], label);
    EXPECT_NEAR(top[0]["probability"].get<double>() + top[1]["probability"].get<double>() +
                    top[2]["probability"].get<double>(),
                1, 1e-9);
  }
}

TEST_F(Commands, AFlagOverridesTheConfigFile) {
  write_file(at("a.toml"),
             "\xEF\xBB\xBF# A comment\r\nepochs = 9\r\nWeight_Decay = 0.25\r\n\r\nsched = "
             "\"constant\"\r\nno-aug = true\r\nmean = [0.1, 0.2, 0.3]\r\n");
  ASSERT_TRUE(succeeds(run(train("run", {"--config", at("a.toml"), "--epochs", "1"}))));
  const Json args = Json::parse(read_file(at("run/args.json")));
  EXPECT_EQ(args["epochs"], 1);
  EXPECT_EQ(args["weight-decay"], 0.25);
  EXPECT_EQ(args["no-aug"], true);
  EXPECT_EQ(args["mean"], Json({0.1, 0.2, 0.3}));
  EXPECT_EQ(log_of("run")["lr"], Column{0.05});
}

TEST_F(Commands, MistakesAreNamed) {
  write_file(at("typo.toml"), "epohcs = 3\n");
  write_file(at("word.toml"), "momentum = \"high\"\n");
  const std::pair<Arguments, std::string> mistakes[] = {
      {{"--data", at("nowhere")}, at("nowhere")},
      {{"--colour", "red"}, "--colour"},
      {{"--config", at("typo.toml")}, "unknown key 'epohcs'"},
      {{"--config", at("word.toml")}, "word.toml: --momentum"},
      {{"--config", at("none.toml")}, "none.toml"},
      {{"--model", "resnet19"}, "resnet19"},
      {{"--model", "cifar_resnet9"}, "6n + 2"},
      {{"-b", "0"}, "--batch-size"},
      {{"-b", "204"}, "fewer than one global batch of 204"},
      {{"--lr", "nan"}, "--lr"},
      {{"--precision", "fp8"}, "--precision"},
      {{"--time-limit", "soon"}, "--time-limit"},
      {{"--output", at("typo.toml/run")}, "--output"},
      {{"--resume", at("typo.toml")}, "typo.toml is not a safetensors file"}};
  for (const auto& [flags, message] : mistakes)
    EXPECT_TRUE(is_refused(run(train("run", flags)), {message})) << message;
  EXPECT_TRUE(
      is_refused(run({kKiln, "train", "--model", "resnet18", "--data", "x"}), {"--output is required"}));
  EXPECT_TRUE(is_refused(run(eval("run")), {"last.safetensors"}));
  EXPECT_TRUE(is_refused(run({kKiln}), {"name a command"}));
}

TEST_F(Commands, ALossThatStaysNonFiniteStopsTheRunAndKeepsTheCheckpoint) {
  ASSERT_TRUE(succeeds(run(train("run", {"--epochs", "1"}))));
  const std::string good = read_file(at("run/last.safetensors"));
  for (const char* precision : {"fp32", "fp16"}) {
    EXPECT_TRUE(is_refused(run(train("run", {"--epochs", "50", "--lr", "1e25", "--precision", precision,
                                             "--checkpoint-every", "5"})),
                           {"non-finite", "--lr"}));
    EXPECT_TRUE(read_file(at("run/last.safetensors")) == good) << precision;
  }
}

TEST_F(Commands, ModelsHaveTheirPublishedParameterCounts) {
  std::map<std::string, int64_t> counts;
  for (const Json& model : Json::parse(run({kKiln, "models", "--json"}).out))
    counts[model["name"]] = model["parameters"];
  const std::map<std::string, int64_t> published{{"resnet18", 11'689'512},   {"resnet34", 21'797'672},
                                                 {"resnet50", 25'557'032},   {"resnet101", 44'549'160},
                                                 {"resnet152", 60'192'808},  {"cifar_resnet20", 269'722},
                                                 {"cifar_resnet56", 853'018}};
  for (const auto& [name, count] : published) EXPECT_EQ(counts[name], count) << name;
}

TEST_F(Commands, BenchInferRunsTheForwardPassAlone) {
  const auto bench = [](const char* what) {
    return Json::parse(run({kKiln, "bench", what, "--model", "cifar_resnet8", "--steps", "2", "--json"}).out);
  };
  const Json forward = bench("infer");
  const Json step = bench("step");
  EXPECT_GT(forward["images_per_s"], 0);
  EXPECT_LT(3 * forward["launches"].get<int>(), step["launches"]);
  EXPECT_LT(forward["peak_bytes"], step["peak_bytes"]);
}

TEST_F(Commands, BenchStepReportsThePlanThatRan) {
  const auto bench = [](const char* batch) {
    return Json::parse(run({kKiln, "bench", "step", "--model", "cifar_resnet8", "-b", batch, "--precision",
                            "fp32", "--steps", "2", "--json"})
                           .out);
  };
  const Json small = bench("8");
  const Json large = bench("32");
  EXPECT_GT(small["images_per_s"], 0);
  EXPECT_GT(large["peak_bytes"], 2 * small["peak_bytes"].get<int64_t>());
  EXPECT_LT(large["bytes_per_image"],
            small["bytes_per_image"]);  // The weights' traffic is shared by more images.
}

}  // namespace
}  // namespace kiln::testing
