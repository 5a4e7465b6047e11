#include <nlohmann/json.hpp>

#include "base/file.h"
#include "io/safetensors.h"
#include "tiny_run.h"

namespace kiln::testing {
namespace {

using Optimizers = TinyRun;

TEST_F(Optimizers, EachKindOfStateResumesExactly) {
  const std::map<std::string, Arguments> runs{
      {"gd", {}},
      {"adamw", {"--lr", "0.01"}},
      {"prodigy", {"--lr", "1", "--opt-kwargs", "d0=1e-3"}},
      {"schedulefree", {"--lr", "0.01"}},
      {"muon", {"--lr", "0.01", "--bf16-moments", "--param-group", "^fc:opt=lion,sched-epochs=2"}},
      {"soap", {"--lr", "0.01", "--opt-kwargs", "refresh_every=5,max_side=64"}},
      {"lamb",
       {"--bf16-moments", "--half-gradients", "--precision", "fp16", "--model-ema-decay", "0.9",
        "--model-ema-steps", "5"}}};
  for (const auto& [rule, switches] : runs) {
    const Arguments flags = Arguments{"--opt", rule} + switches;
    ASSERT_TRUE(succeeds(run(train(rule, flags)), {rule, "bytes moved"}));
    EXPECT_LT(log_of(rule)["train_loss"].back(), 0.9 * log_of(rule)["train_loss"].front());
    ASSERT_TRUE(
        succeeds(run(train(rule + "2", flags + Arguments{"--resume", at(rule + "/last.1.safetensors")})),
                 {"after step 24"}));
    expect_same_run(rule + "2", rule);
  }
}

TEST_F(Optimizers, ResumingTakesAnotherNameOfTheRuleButNoOtherRule) {
  ASSERT_TRUE(succeeds(run(train("run", {"--opt", "rms", "--lr", "1e-3", "--epochs", "1"}))));
  EXPECT_TRUE(is_refused(run(train("run", {"--opt", "adam"})),
                         {"last.safetensors", "--opt rmsprop", "with adam", "--initial-checkpoint"}));
  EXPECT_TRUE(
      succeeds(run(train("run", {"--opt", "rmsprop", "--lr", "1e-3", "--epochs", "2"})), {"Resuming"}));
}

TEST_F(Optimizers, ResumingRefusesAnotherRuleForAnyTensor) {
  ASSERT_TRUE(succeeds(run(train("run", {"--opt", "muon", "--lr", "0.01", "--epochs", "1"}))));
  EXPECT_TRUE(is_refused(run(train("run", {"--opt", "muon", "--param-group", "layer2:opt=adamw"})),
                         {"layer2", "that of muon", "with adamw", "--param-group"}));
}

TEST_F(Optimizers, ScheduleFreeValidatesAndStoresTheAverageWithItsOwnStatistics) {
  ASSERT_TRUE(
      succeeds(run(train("run", {"--opt", "schedulefree", "--lr", "0.03", "--bn-momentum", "1e-12"}))));
  auto log = log_of("run");
  EXPECT_EQ(log["lr"].front(), log["lr"].back());
  EXPECT_NEAR(nlohmann::json::parse(run(eval("run")).out)["loss"], log["val_loss"].back(), 1e-5);
  // Training's own statistics never moved.
  EXPECT_GT(log["val_top1"].back(), 95);
  const auto tensors = tensors_of("run");
  EXPECT_NE(tensors.at("fc.weight"), tensors.at("optimizer.training.fc.weight"));
  EXPECT_EQ(tensors.at("optimizer.training.bn1.running_var")[0], 1);
  EXPECT_NE(tensors.at("bn1.running_var")[0], 1);

  ASSERT_TRUE(
      succeeds(run(train("fixed", {"--opt", "schedulefree", "--bn-momentum", "0", "--epochs", "1"}))));
  EXPECT_EQ(tensors_of("fixed").at("bn1.running_var")[0], 1);
}

TEST_F(Optimizers, ACheckpointThatNamesNoRuleHasThatOfItsSettings) {
  ASSERT_TRUE(succeeds(run(train("run", {"--opt", "momentum", "--epochs", "1"}))));
  io::TensorFile file = io::read_safetensors(at("run/last.safetensors"));
  ASSERT_EQ(file.metadata.erase("kiln.rule"), 1);
  io::write_safetensors(at("old.safetensors"), file);
  const Arguments resume{"--resume", at("old.safetensors"), "--epochs", "2"};
  EXPECT_TRUE(is_refused(run(train("next", resume + Arguments{"--opt", "nesterov"})),
                         {"--opt momentum", "with nesterov"}));
  EXPECT_TRUE(succeeds(run(train("next", resume + Arguments{"--opt", "momentum"})), {"Resuming"}));
}

TEST_F(Optimizers, GroupsAndHyperparametersComeFromToml) {
  write_file(at("groups.toml"), R"(opt = "adam"
opt-betas = [0.8, 0.99]
opt-kwargs = "eps=1e-3"
param-group = [
  '^(conv1|fc)\.[a-z]{4,6}$: lr-factor=0, weight-decay=0.1',  # Left as they start.
  "fc\\.bias:lr-factor=2",
]
)");
  ASSERT_TRUE(succeeds(run(train("run", {"--config", at("groups.toml"), "--epochs", "1"})),
                       {"adam (beta1=0.8, beta2=0.99, eps=0.001)"}));
  ASSERT_TRUE(succeeds(run(train("still", {"--lr", "0", "--epochs", "1"}))));
  const auto trained = tensors_of("run");
  const auto first = tensors_of("still");
  for (const char* name : {"conv1.weight", "fc.weight"}) EXPECT_EQ(trained.at(name), first.at(name)) << name;
  for (const char* name : {"fc.bias", "bn1.weight"}) EXPECT_NE(trained.at(name), first.at(name)) << name;
}

TEST_F(Optimizers, MistakesNameTheFlagAndWhatItTakes) {
  const auto refusal = [&](const Arguments& flags) { return run(train("run", flags)); };
  EXPECT_TRUE(is_refused(refusal({"--opt", "adm"}), {"--opt", "adm", "adamw", "lion"}));
  EXPECT_TRUE(is_refused(refusal({"--opt", "adam", "--opt-kwargs", "bta1=0.5"}),
                         {"--opt-kwargs", "'bta1'", "beta1, beta2, eps"}));
  EXPECT_TRUE(is_refused(refusal({"--opt", "gd", "--opt-kwargs", "momentum=0.5"}), {"it has none"}));
  EXPECT_TRUE(
      is_refused(refusal({"--opt", "adam", "--opt-betas", "0.9", "1"}), {"--opt-betas", "beta2", "between"}));
  EXPECT_TRUE(is_refused(refusal({"--opt", "adam", "--opt-betas", "0.9"}), {"--opt-betas", "two"}));
  EXPECT_TRUE(is_refused(refusal({"--opt-kwargs", "momentum=nan"}), {"--opt-kwargs", "between 0 and 1"}));
  EXPECT_TRUE(is_refused(refusal({"--opt-kwargs", "momentum"}), {"--opt-kwargs", "name=number"}));
  EXPECT_TRUE(is_refused(refusal({"--param-group", "fc"}), {"--param-group", "REGEX:"}));
  EXPECT_TRUE(
      is_refused(refusal({"--param-group", "fc:lr=2"}), {"--param-group", "lr-factor, weight-decay"}));
  EXPECT_TRUE(is_refused(refusal({"--param-group", "fc:lr-factor=-1"}), {"--param-group", "between"}));
  EXPECT_TRUE(
      is_refused(refusal({"--param-group", "(:lr-factor=2"}), {"--param-group", "regular expression"}));
  EXPECT_TRUE(is_refused(refusal({"--param-group", "nothing:lr-factor=2"}), {"--param-group", "no tensor"}));
  EXPECT_TRUE(is_refused(refusal({"--param-group", "running:lr-factor=2"}), {"--param-group", "statistics"}));
  EXPECT_TRUE(is_refused(refusal({"--half-gradients"}), {"--half-gradients", "--precision"}));
  EXPECT_TRUE(succeeds(refusal({"--opt", "adam", "--momentum", "0.5", "--epochs", "1"}),
                       {"--momentum has no effect"}));
}

TEST_F(Optimizers, TheBenchmarkTakesTheSameFlags) {
  const Outcome outcome = run({kKiln, "bench", "step", "--model", "cifar_resnet8", "-b", "2", "--steps", "1",
                               "--device", "cpu", "--opt", "lars", "--no-ema", "--json"});
  ASSERT_TRUE(succeeds(outcome));
  const auto result = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(result["update_launches"], 4);
  EXPECT_NEAR(result["update_bytes_per_parameter"], 33, 0.3);
}

}  // namespace
}  // namespace kiln::testing
