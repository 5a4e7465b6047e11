// `kiln models`, and a user's program that adds a model to it.
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "tiny_run.h"

namespace kiln::testing {
namespace {

using Json = nlohmann::json;
using OwnModel = TinyRun;
using OptionOfAModel = TinyRun;

const std::string kTensorTrain = PROGRAMS "/kiln_tensor_train";

TEST(ModelSummary, FollowsItsFlags) {
  EXPECT_NE(run({kKiln, "models", "resnet50v1_d"}).out.find("resnet50d: 25576264 parameters"),
            std::string::npos);
  const Json summary = Json::parse(run({kKiln, "models", "wrn_10_2", "--img-size", "28", "--in-chans", "1",
                                        "--num-classes", "7", "--json"})
                                       .out);
  EXPECT_EQ(summary["layers"].front()["output"], Json({1, 28, 28, 1}));
  EXPECT_EQ(summary["layers"].back()["output"], Json({1, 7}));
  EXPECT_TRUE(is_refused(run({kKiln, "models", "wrn_11_2"}), {"wrn_11_2", "6n + 4"}));
}

TEST(ModelSummary, ListsTheOptions) {
  const std::string text = run({kKiln, "models", "condconv_resnet8"}).out;
  EXPECT_NE(text.find("--num-experts"), std::string::npos);
  EXPECT_EQ(text.find("--leaky-slope"), std::string::npos);
}

TEST_F(OptionOfAModel, IsRefusedForAnotherUnlessAConfigHoldsIt) {
  EXPECT_TRUE(is_refused(run(train("a", {"--num-experts", "2"})),
                         {"--num-experts is not an option of cifar_resnet8", "--conv-init"}));
  write_file(at("borrowed.toml"), "num-experts = 2\n");
  ASSERT_TRUE(succeeds(run(train("a", {"--epochs", "1", "--config", at("borrowed.toml")})),
                       {"num-experts is ignored"}));
  EXPECT_TRUE(is_refused(run(eval("a", {"--leaky-slope", "0.2"})), {"--leaky-slope", "cifar_resnet8"}));
}

TEST_F(OptionOfAModel, IsStoredWithTheWeightsAndLeftBehindForAnotherModel) {
  ASSERT_TRUE(
      succeeds(run(train("a", {"--epochs", "1", "--model", "condconv_resnet8", "--num-experts", "2"}))));
  EXPECT_NEAR(Json::parse(run(eval("a")).out)["loss"], log_of("a")["val_loss"].back(), 1e-5);
  EXPECT_TRUE(is_refused(run(eval("a", {"--num-experts", "3"})), {"does not fit"}));
  EXPECT_TRUE(is_refused(run({kKiln, "train", "--output", at("a"), "--epochs", "2", "--conv-init", "lecun"}),
                         {"--conv-init", "no effect"}));
  EXPECT_TRUE(
      succeeds(run(train("b", {"--epochs", "1", "--initial-checkpoint", at("a"), "--warm-start", "bn"}))));
}

TEST_F(OwnModel, IsSummarisedTrainedAndEvaluatedByName) {
  const Json summary = Json::parse(run({kTensorTrain, "models", "tt_convnet", "--json"}).out);
  int64_t parameters = 0;
  for (const Json& layer : summary["layers"]) parameters += layer["parameters"].get<int64_t>();
  EXPECT_EQ(parameters, (27 * 32 + 64) + (288 * 128 + 256) + (185'600 + 1536) + 2 * 1536 + 1537 * 10);

  const Arguments flags{"--device", "cpu",      "--model", "tt_convnet", "--img-size",
                        "32",       "--epochs", "2",       "--lr",       "0.01"};
  ASSERT_TRUE(succeeds(run(train("run", flags, kTensorTrain))));
  EXPECT_GT(log_of("run")["val_top1"].back(), 90);
  EXPECT_NEAR(Json::parse(run(eval("run", {"--device", "cpu"}, kTensorTrain)).out)["loss"],
              log_of("run")["val_loss"].back(), 1e-5);
  EXPECT_TRUE(is_refused(run(eval("run")), {"unknown model 'tt_convnet'"}));
}

}  // namespace
}  // namespace kiln::testing
