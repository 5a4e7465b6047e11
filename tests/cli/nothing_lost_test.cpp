// A run is continued with its own flags, keeps its best, and is never replaced by another or by ruined
// weights.
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "io/safetensors.h"
#include "tiny_run.h"

namespace kiln::testing {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

class Runs : public TinyRun {
 protected:
  Arguments shortly(const std::string& output, const Arguments& flags) const {
    return Arguments{kKiln, "train", "--output", at(output)} + flags;
  }

  std::string bytes(const std::string& path) const { return read_file(at(path)); }

  Json scores(const std::string& path, const Arguments& flags = {}) const {
    return Json::parse(run(eval("", Arguments{"--checkpoint", at(path)} + flags)).out);
  }

  void write_folders(const std::string& root, const std::vector<std::string>& names, int each = 8) const {
    for (int label = 0; label < std::ssize(names); ++label) {
      fs::create_directories(at(root + "/" + names[label]));
      for (int i = 0; i < each; ++i)
        write_file(at(root + "/" + names[label] + "/" + std::to_string(i) + ".png"),
                   png_of(label, 10 * i + label));
    }
  }
};

const Arguments kOneEpoch{"--epochs", "1", "--sched", "constant"};

TEST_F(Runs, AShortCommandExtendsOneWithAllItsFlags) {
  const Arguments flags{"--sched", "constant", "--img-size", "10",      "--freeze",
                        "^conv1",  "--mixup",  "0.3",        "--epochs"};
  ASSERT_TRUE(succeeds(run(train("whole", flags + Arguments{"2"}))));
  // With a path that means nothing from where the second command is given.
  ASSERT_TRUE(
      succeeds(run(Arguments{"env", "-C", at("")} + train("run", flags + Arguments{"1", "--data", "data"}))));
  ASSERT_TRUE(succeeds(run(shortly("run", {"--epochs", "2"})), {"Frozen", "10x10"}));
  expect_same_run("run", "whole");
}

TEST_F(Runs, OneOfVersion1GoesOnWithTheDefaultsThatItHad) {
  const Arguments flags{"--opt", "rmsprop",         "--lr", "1e-3", "--mixup", "0.5", "--reprob",
                        "0.5",   "--warmup-epochs", "1"};
  const Arguments as_then{"--opt-kwargs", "alpha=0.99",    "eps=1e-3", "--mixup-mode",
                          "elem",         "--erase-noise", "uniform",  "--cosine-after-warmup"};
  ASSERT_TRUE(succeeds(run(train("whole", flags + as_then))));
  io::TensorFile file = io::read_safetensors(at("whole/last.1.safetensors"));
  Json progress = Json::parse(file.metadata.at("kiln.progress"));
  for (const char* key : {"run_id", "content_fingerprint", "scored_on", "first_loss", "sound_norm"})
    progress.erase(key);
  for (const char* key : {"mixup-mode", "erase-noise", "cosine-after-warmup"})
    progress["settings"].erase(key);
  progress["settings"]["opt-kwargs"] = R"(["eps=1e-3"])";
  progress["settings"]["clip-grad"] = "0";
  file.metadata["kiln.progress"] = progress.dump();
  file.metadata["kiln.version"] = "1";
  fs::create_directory(at("old"));
  io::write_safetensors(at("old/last.safetensors"), file);
  const Outcome outcome = run(train("old", flags + Arguments{"--opt-kwargs", "eps=1e-3"}));
  ASSERT_TRUE(succeeds(outcome, {"after step 24"}));
  EXPECT_EQ(outcome.err.find("Changed"), std::string::npos) << outcome.err;
  expect_same_run("old", "whole");
}

// Version 2 let a run take the options of another family, and ignored them.
TEST_F(Runs, OfVersion2ResumeWithTheirModelsOptions) {
  const Arguments flags{"--model", "condconv_resnet8", "--num-experts", "2", "--drop", "0.1", "--epochs",
                        "2"};
  ASSERT_TRUE(succeeds(run(train("whole", flags))));
  io::TensorFile file = io::read_safetensors(at("whole/last.1.safetensors"));
  Json model = Json::parse(file.metadata.at("kiln.model"));
  model.erase("validation");
  model.erase("task_options");
  model["task_settings"] = Json::object();
  model["preprocessing"]["size"] = 12;
  model["options"] = {
      {"batch_norm", true}, {"leaky_slope", 0.1F}, {"num_experts", 2}, {"response_norm", false}};
  Json progress = Json::parse(file.metadata.at("kiln.progress"));
  progress["settings"]["enable-batch-norm"] = "true";
  file.metadata["kiln.model"] = model.dump();
  file.metadata["kiln.progress"] = progress.dump();
  file.metadata["kiln.version"] = "2";
  fs::create_directory(at("old"));
  io::write_safetensors(at("old/last.safetensors"), file);
  const Outcome outcome = run({kKiln, "train", "--output", at("old")});
  ASSERT_TRUE(succeeds(outcome, {"after step 12"}));
  for (const char* complaint : {"Changed", "other preprocessing"})
    EXPECT_EQ(outcome.err.find(complaint), std::string::npos) << outcome.err;
  expect_same_run("old", "whole");
}

TEST_F(Runs, FlagsThatCouldHaveNoEffectAreRefused) {
  ASSERT_TRUE(succeeds(run(train("a", kOneEpoch))));
  ASSERT_TRUE(succeeds(run(train("b", kOneEpoch + Arguments{"--initial-checkpoint", at("a")}))));
  for (const char* output : {"a", "b"}) {
    EXPECT_TRUE(
        is_refused(run(shortly(output, {"--epochs", "2", "--initial-checkpoint", at("b/best.safetensors")})),
                   {"--initial-checkpoint", "no effect"}));
  }
  EXPECT_TRUE(is_refused(run(shortly("c", {"--resume", at("a")})), {"would stay empty", "raise --epochs"}));
  EXPECT_TRUE(
      succeeds(run(shortly("b", {"--epochs", "2", "--initial-checkpoint", at("./a/")})), {"Resuming"}));
  fs::remove_all(at("a"));
  EXPECT_TRUE(succeeds(run(shortly("b", {"--epochs", "3"})), {"Resuming"}));
}

TEST_F(Runs, ResumeNeverReplacesAnotherOrThrowsItsOwnBack) {
  ASSERT_TRUE(succeeds(run(train("a", kOneEpoch))));
  ASSERT_TRUE(succeeds(run(train("twin", kOneEpoch))));
  const std::string twin = bytes("twin/last.safetensors");
  EXPECT_TRUE(
      is_refused(run(shortly("twin", {"--resume", at("a"), "--epochs", "2"})), {"holds another run"}));
  EXPECT_TRUE(bytes("twin/last.safetensors") == twin);

  ASSERT_TRUE(succeeds(run(shortly("b", {"--resume", at("a"), "--epochs", "3"}))));
  fs::copy(at("a"), at("moved"));
  for (const char* spelling : {"a/", "./a", "a/last.safetensors", "moved", "b"})
    EXPECT_TRUE(succeeds(run(shortly("b", {"--resume", at(spelling)})), {"after step 36"})) << spelling;
  // One of its own files is the way back.
  EXPECT_TRUE(succeeds(run(shortly("b", {"--resume", at("b/last.1.safetensors")})), {"after step 24"}));
}

TEST_F(Runs, OneThatMovesTakesItsBestAlong) {
  ASSERT_TRUE(succeeds(run(train("a"))));
  ASSERT_TRUE(succeeds(run(shortly("b", {"--resume", at("a"), "--epochs", "4", "--lr", "0"}))));
  EXPECT_TRUE(bytes("b/best.safetensors") == bytes("a/best.safetensors"));
  EXPECT_EQ(bytes("b/best.txt"), bytes("a/best.txt"));
  EXPECT_NE(bytes("b/report.html").find("Validation of the best epoch"), std::string::npos);

  // A lone checkpoint has no best to bring, so the first epoch after it is one.
  fs::copy(at("a/last.safetensors"), at("lone.safetensors"));
  ASSERT_TRUE(
      succeeds(run(shortly("c", {"--resume", at("lone.safetensors"), "--epochs", "4", "--lr", "0"}))));
  EXPECT_NEAR(scores("c")["top1"], log_of("c")["val_top1"].back(), 1e-6);
}

TEST_F(Runs, DivergenceSparesTheSoundCheckpointsAndALowerRateMendsIt) {
  const Arguments sound{"--sched", "constant", "--epochs", "3"};
  ASSERT_TRUE(succeeds(run(train("whole", sound))));
  const std::vector<Arguments> ways{{"--checkpoint-every", "1"},
                                    {"--time-limit", "0.001"},
                                    {"--lr", "300"},
                                    {"--lr", "100", "--checkpoint-every", "1"}};
  for (const Arguments& way : ways) {
    for (const bool has_begun : {true, false}) {
      SCOPED_TRACE(way[0] + (has_begun ? " after an epoch" : ""));
      fs::remove_all(at("run"));
      if (has_begun) {
        ASSERT_TRUE(succeeds(run(train("run", kOneEpoch))));
      }
      const std::string before = has_begun ? bytes("run/last.safetensors") : "";
      const Outcome outcome = run(train("run", sound + Arguments{"--lr", "1e6"} + way));
      EXPECT_TRUE(way[0] == "--time-limit" ? succeeds(outcome, {"Stopped"})
                                           : is_refused(outcome, {"lower --lr"}));
      EXPECT_TRUE(has_begun ? bytes("run/last.safetensors") == before
                            : !fs::exists(at("run/last.safetensors")));
      ASSERT_TRUE(succeeds(run(train("run", sound))));
      expect_same_run("run", "whole");
      EXPECT_FALSE(fs::exists(at("run/unstable.safetensors")));
    }
  }
}

TEST_F(Runs, OneThatHasMovedAndDivergedGoesBackToWhereItArrived) {
  ASSERT_TRUE(succeeds(run(train("a"))));
  EXPECT_TRUE(
      is_refused(run(shortly("b", {"--resume", at("a"), "--epochs", "4", "--lr", "1e6"})), {"lower --lr"}));
  EXPECT_TRUE(succeeds(run(shortly("b", {"--lr", "0.01"})), {"after step 36", "Finished 4 epoch"}));
}

TEST_F(Runs, TheSameCommandGoesOnFromAnUnstableCheckpoint) {
  const Arguments command = train("run", {"--lr", "1e6", "--time-limit", "0.001"});
  ASSERT_TRUE(succeeds(run(command), {"replaces no checkpoint"}));
  EXPECT_TRUE(succeeds(run(command), {"Resuming from " + at("run/unstable.safetensors")}));
  EXPECT_TRUE(is_refused(run(train("run", {"--model", "cifar_resnet14"})), {"--model"}));
}

TEST_F(Runs, AFolderMeansTheWeightsThatEarnedItsBestScore) {
  ASSERT_TRUE(succeeds(run(train("run", kOneEpoch + Arguments{"--model-ema-decay", "0.9"}))));
  const double average = log_of("run")["ema_val_loss"].back();
  const double live = log_of("run")["val_loss"].back();
  ASSERT_GT(std::abs(average - live), 1e-3);
  fs::copy(at("run/best.safetensors"), at("renamed.safetensors"));
  ASSERT_TRUE(succeeds(run({kKiln, "export", "--checkpoint", at("run"), "--output", at("export")}),
                       {"the EMA in " + at("run/best.safetensors")}));
  // As an earlier kiln left it there.
  ASSERT_TRUE(
      succeeds(run({kKiln, "export", "--checkpoint", at("run"), "--no-ema", "--output", at("live")})));
  fs::copy(at("live"), at("run"));
  for (const char* path : {"run", "run/best.safetensors", "renamed.safetensors", "export"})
    EXPECT_NEAR(scores(path)["loss"], average, 1e-5) << path;
  for (const char* path : {"run/last.safetensors", "live"})
    EXPECT_NEAR(scores(path)["loss"], live, 1e-5) << path;
}

TEST_F(Runs, TheBestIsScoredAgainOnChangedValidationData) {
  ASSERT_TRUE(succeeds(run(train("run"))));
  const std::string best = bytes("run/best.safetensors");
  // Fewer images, two of which are given each other's labels.
  write_split("t10k", 30, 5);
  std::string labels = bytes("data/t10k-labels-idx1-ubyte");
  std::swap(labels[8], labels[9]);
  write_file(at("data/t10k-labels-idx1-ubyte"), labels);
  const Outcome outcome = run(shortly("run", {"--epochs", "4", "--lr", "0"}));
  ASSERT_TRUE(succeeds(outcome, {"The best checkpoint has", "a best top-1 93.33"}));
  EXPECT_NE(bytes("run/best.txt").find("val_top1 93.33"), std::string::npos);
  EXPECT_TRUE(bytes("run/best.safetensors") == best);

  for (const char* file : {"images-idx3", "labels-idx1"})
    fs::remove(at("data/t10k-" + std::string(file) + "-ubyte"));
  EXPECT_TRUE(is_refused(run(shortly("run", {"--epochs", "5"})), {"no validation data", "--val-data"}));
}

TEST_F(Runs, FilesSwappedBetweenClassesAreOtherData) {
  write_folders("images", {"a", "b"});
  const Arguments flags{"--data", at("images"), "--img-size", "12", "--output", at("images/run"), "--epochs"};
  ASSERT_TRUE(succeeds(run(train("", flags + Arguments{"1"})), {"2 classes"}));
  ASSERT_TRUE(succeeds(run(train("", flags + Arguments{"2"})), {"2 classes"}));
  EXPECT_TRUE(is_refused(run(train("images/a", {"--data", at("images")})), {"folder of its own"}));
  EXPECT_TRUE(succeeds(run(eval("images/run", {"--data", at("images")})), {"the very images"}));
  write_file(at("images/a/3.png"), png_of(0, 99));
  EXPECT_TRUE(succeeds(run(train("", flags + Arguments{"3"})), {"Changed: some of the training images"}));
  const std::string first = bytes("images/a/1.png");
  write_file(at("images/a/1.png"), bytes("images/b/1.png"));
  write_file(at("images/b/1.png"), first);
  EXPECT_TRUE(is_refused(run(train("", flags + Arguments{"4"})), {"other images or labels"}));
}

TEST_F(Runs, AHeadIsMatchedToTheClassesByName) {
  write_folders("abc", {"a", "b", "c"});
  write_folders("xyz", {"x", "y", "z"});
  write_file(at("order.txt"), "c\na\nb\n");
  const Arguments small{"--img-size", "12", "--epochs", "1", "--data"};
  ASSERT_TRUE(succeeds(run(train("first", small + Arguments{at("abc")}))));
  const Arguments start{"--initial-checkpoint", at("first"), "--lr", "0"};
  ASSERT_TRUE(
      succeeds(run(train("turned", start + small + Arguments{at("abc"), "--class-map", at("order.txt")}))));
  const std::vector<float> bias = tensors_of("first").at("fc.bias");
  EXPECT_EQ(tensors_of("turned").at("fc.bias"), (std::vector{bias[2], bias[0], bias[1]}));
  std::vector<float> rows = tensors_of("first").at("fc.weight");
  std::rotate(rows.begin(), rows.end() - std::ssize(rows) / 3, rows.end());
  EXPECT_EQ(tensors_of("turned").at("fc.weight"), rows);
  EXPECT_TRUE(
      succeeds(run(train("other", start + small + Arguments{at("xyz")})), {"the head is new: 2 tensor(s)"}));
}

TEST_F(Runs, WeightsSavedFromAWrappedModelOpen) {
  ASSERT_TRUE(succeeds(run(train("run", kOneEpoch))));
  ASSERT_TRUE(succeeds(run({kKiln, "export", "--checkpoint", at("run"), "--output", at("timm")})));
  const Json expected = scores("timm");
  const io::TensorFile plain = io::read_safetensors(at("timm/model.safetensors"));
  for (const std::string wrapper : {"module.", "_orig_mod.module.", "net.", "_orig_mod."}) {
    io::TensorFile wrapped;
    for (const auto& [name, tensor] : plain.tensors) wrapped.tensors[wrapper + name] = tensor;
    io::write_safetensors(at("timm/model.safetensors"), wrapped);
    EXPECT_EQ(scores("timm"), expected) << wrapper;
  }
}

TEST_F(Runs, ASignalEndsASlowStart) {
  // Its first weights take seconds to draw.
  Process job(train("run", {"--model", "wrn_40_20"}));
  ASSERT_TRUE(job.run_until([&] { return job.has_said("Device:"); }));
  ::kill(job.pid(), SIGTERM);
  EXPECT_TRUE(succeeds(job.wait(), {"Stopped before the first step"}));
  EXPECT_FALSE(fs::exists(at("run/last.safetensors")));
}

}  // namespace
}  // namespace kiln::testing
