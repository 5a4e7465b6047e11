#include "train/checkpoint.h"

#include <numeric>

#include "base/file.h"
#include "kiln/layers.h"
#include "support/support.h"
#include "train/run_folder.h"

namespace kiln::train {
namespace {

using testing::fails_with;
using testing::TempDir;

ParameterLayout tiny_layout(int channels = 2) {
  Graph graph({});
  const Scope scope(graph);
  BatchNorm{}(scope / "bn", Conv{.channels = channels, .kernel = 2}(
                                scope / "conv", graph.input({DType::fp32, {1, 4, 4, 3}})));
  return ParameterLayout(graph);
}

// Each parameter counts up from `first`, in kiln's own order of elements.
std::vector<float> counting(float first, Role first_role = Role::statistic) {
  const ParameterLayout layout = tiny_layout();
  std::vector<float> flat(layout.size());
  for (const Parameter& parameter : layout.parameters()) {
    if (parameter.role >= first_role)
      std::iota(&flat[parameter.offset], &flat[parameter.offset + parameter.count()], first);
  }
  return flat;
}

// What fixtures/version-1.safetensors holds.
io::TensorFile sample_checkpoint(int64_t step = 7) {
  const ModelDescription description{
      .model = {.name = "tiny"},
      .preprocessing = {.size = 4, .crop_pct = 0.5, .interpolation = data::Interpolation::bicubic},
      .normalization = {{0.1F, 0.2F, 0.3F}, {1, 2, 3}},
      .bn_epsilon = 1e-3F,
      .classes = {"cat", "dög"}};
  const Snapshot state{
      counting(0), counting(100, Role::affine), counting(200),
      kernels::UpdateState{.loss_scale = 512, .steps_at_scale = 3, .updates = 6, .skipped = 1}};
  const Progress progress{.step = step,
                          .global_batch = 64,
                          .data_fingerprint = 0xFEDCBA9876543210,
                          .settings = {{"lr", "0.1"}},
                          .history = {{{"epoch", 1}, {"val_loss", NAN}}},
                          .best = 12.5,
                          .epoch = {.tally = {128, 3.5, {{"top1", 2}, {"top5", 9}}}}};
  return encode_checkpoint(description, tiny_layout(), state, progress);
}

void expect_sample(const std::filesystem::path& path) {
  const Checkpoint checkpoint(io::read_safetensors(path), path);
  const ModelDescription description = checkpoint.description().value();
  EXPECT_EQ(description.classes, (std::vector<std::string>{"cat", "dög"}));
  EXPECT_EQ(description.preprocessing.crop_pct, 0.5);
  EXPECT_EQ(description.preprocessing.interpolation, data::Interpolation::bicubic);
  EXPECT_EQ(description.normalization.mean[2], 0.3F);
  EXPECT_EQ(description.bn_epsilon, 1e-3F);
  const Snapshot state = checkpoint.snapshot(tiny_layout());
  EXPECT_EQ(state.weights, counting(0));
  EXPECT_EQ(state.moments, counting(100, Role::affine));
  EXPECT_EQ(state.rule, "nesterov");
  EXPECT_EQ(state.average, counting(200));
  EXPECT_EQ(state.update->loss_scale, 512);
  EXPECT_EQ(state.update->steps_at_scale, 3);
  EXPECT_EQ(state.update->updates, 6);
  const Progress progress = checkpoint.progress();
  EXPECT_EQ(progress.step, 7);
  EXPECT_EQ(progress.global_batch, 64);
  EXPECT_EQ(progress.data_fingerprint, 0xFEDCBA9876543210);
  EXPECT_EQ(progress.settings.at("lr"), "0.1");
  EXPECT_TRUE(std::isnan(progress.history.at(0).at(1).second));
  EXPECT_EQ(progress.best, 12.5);
  EXPECT_EQ(progress.epoch.tally.loss, 3.5);
  EXPECT_EQ(progress.epoch.tally.terms, (std::map<std::string, double>{{"top1", 2}, {"top5", 9}}));
}

// This program links all of training, and nothing else.
TEST(Core, KnowsNoModel) { EXPECT_TRUE(model_names().empty()); }

TEST(Checkpoint, HoldsEverything) {
  const TempDir dir;
  io::write_safetensors(dir / "a", sample_checkpoint());
  expect_sample(dir / "a");
}

// Never write this file again: it stands for the checkpoints that users have.
TEST(Checkpoint, OfVersion1StillOpens) { expect_sample(FIXTURES "/version-1.safetensors"); }

TEST(Checkpoint, StoresFiltersAsPyTorchDoes) {
  const io::StoredTensor filter = sample_checkpoint().tensors.at("conv.weight");
  EXPECT_EQ(filter.shape, (Shape{2, 3, 2, 2}));
  EXPECT_EQ(std::vector(filter.values.begin(), filter.values.begin() + 6),
            (std::vector<float>{0, 3, 6, 9, 1, 4}));
}

TEST(Checkpoint, OfANewerVersionIsRefusedByName) {
  io::TensorFile file = sample_checkpoint();
  file.metadata["kiln.version"] = std::to_string(kCheckpointVersion + 1);
  EXPECT_TRUE(fails_with([&] { Checkpoint(file, "new.safetensors"); }, {"new.safetensors", "newer kiln"}));
}

TEST(Checkpoint, ThatDoesNotFitNamesBothShapes) {
  EXPECT_TRUE(fails_with([] { Checkpoint(sample_checkpoint(), "a").flat(tiny_layout(5)); },
                         {"conv.weight", "[2, 3, 2, 2]", "[5, 3, 2, 2]"}));
}

TEST(Checkpoint, CutShortOrWithAFlippedBitIsRefusedByName) {
  const TempDir dir;
  io::write_safetensors(dir / "a", sample_checkpoint());
  const std::string bytes = read_file(dir / "a");
  for (const size_t length : {size_t{0}, size_t{7}, size_t{100}, bytes.size() - 1}) {
    EXPECT_TRUE(fails_with([&] { io::parse_safetensors(bytes.substr(0, length), "cut"); }, {"cut "}))
        << length;
  }
  for (const size_t place : {bytes.find("12.5"), bytes.size() - 2}) {
    std::string flipped = bytes;
    flipped[place] ^= 2;
    EXPECT_TRUE(fails_with([&] { io::parse_safetensors(flipped, "flipped"); }, {"flipped", "checksum"}));
  }
}

class Folder : public ::testing::Test {
 protected:
  void save(RunFolder& folder, int64_t step, bool is_best = false) {
    folder.save([step] { return sample_checkpoint(step); },
                is_best ? RunFolder::Standing::best : RunFolder::Standing::latest);
    folder.wait();
  }

  static std::optional<StoredCheckpoint> newest(const RunFolder& folder) {
    folder.repair();
    return newest_checkpoint(folder.path(), true);
  }

  static int64_t step_of(const std::string& bytes) {
    return Checkpoint(io::parse_safetensors(bytes, ""), "").progress().step;
  }
  int64_t step_in(const char* name) const { return step_of(read_file(dir_ / name)); }

  TempDir dir_;
};

TEST_F(Folder, KeepsTheLastFewAndTheBest) {
  for (const int kept : {3, 1}) {
    RunFolder folder(dir_.path(), kept);
    for (int step = 1; step <= 5; ++step) save(folder, step, step == 2);
    EXPECT_EQ(step_in("last.safetensors"), 5);
    EXPECT_EQ(step_in("best.safetensors"), 2);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir_.path()), {}),
              kept + 2);  // With the lock.
    if (kept == 3) {
      EXPECT_EQ(step_in("last.2.safetensors"), 3);
    }
  }
}

TEST_F(Folder, FallsBackPastADamagedCheckpoint) {
  RunFolder folder(dir_.path(), 2);
  EXPECT_FALSE(newest(folder));
  save(folder, 1);
  std::filesystem::resize_file(dir_ / "last.safetensors", 200);
  EXPECT_TRUE(fails_with([&] { newest(folder); }, {"last.safetensors", "no older checkpoint"}));

  save(folder, 2);
  save(folder, 3);
  std::filesystem::resize_file(dir_ / "last.safetensors", 200);
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(step_of(newest(folder)->bytes), 2);
  EXPECT_NE(::testing::internal::GetCapturedStderr().find("falling back"), std::string::npos);
  EXPECT_EQ(step_in("last.safetensors"), 2);
}

TEST_F(Folder, FinishesARotationThatWasCutOff) {
  RunFolder folder(dir_.path(), 2);
  save(folder, 1);
  io::write_safetensors(dir_ / "next.safetensors", sample_checkpoint(2));
  write_file(dir_ / "next.safetensors.partial", "a later save, half written");
  EXPECT_EQ(step_of(newest(folder)->bytes), 2);
  EXPECT_EQ(step_in("last.1.safetensors"), 1);
}

TEST_F(Folder, IsLockedAgainstAnotherJob) {
  {
    const RunFolder first(dir_.path(), 1);
    EXPECT_TRUE(fails_with([&] { RunFolder(dir_.path(), 1); }, {"another job", dir_.path().string()}));
  }
  EXPECT_NO_THROW(RunFolder(dir_.path(), 1));
}

}  // namespace
}  // namespace kiln::train
