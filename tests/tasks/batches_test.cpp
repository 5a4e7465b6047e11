#include "task/batches.h"

#include <cmath>

#include "kiln/error.h"
#include "support/support.h"
#include "task/class_labels.h"

namespace kiln {
namespace {

// Each image's label is its index, and image 4 is bad.
class GreyImages : public data::Source {
 public:
  int64_t size() const override { return 33; }
  int32_t label(int64_t index) const override { return static_cast<int32_t>(index); }
  std::string name(int64_t index) const override { return std::to_string(index); }
  std::optional<data::ImageShape> raw_shape() const override { return data::ImageShape{8, 8, 1}; }
  std::string_view read(int64_t index, std::string& buffer) const override {
    if (index == 4) throw Error("unreadable");
    return buffer.assign(64, 100);
  }
};

// Its one field holds the image's index.
class Numbered : public Task {
 public:
  using Task::Task;

  std::vector<data::Field> fields() const override { return {{DType::int32}}; }
  void prepare(data::Original& original, const data::Sample& sample) const override {
    original.crop(sample.pixels);
    sample.field<int32_t>(0)[0] = static_cast<int32_t>(sample.index);
  }
  Loss loss(const Scope& /*scope*/, const TaskInputs& /*batch*/) const override { return {}; }
};

data::LoaderOptions mixed_batches_of(const Task& task) {
  const data::Mixing mixing{.mixup_alpha = 1, .cutmix_alpha = 1, .per = data::Mixing::Per::sample};
  return for_task(
      {.preprocessing = {.size = {64, 256}}, .augmentation = {.mixing = mixing}, .batch_size = 33}, task);
}

TEST(Batches, MixedTargetsNameThePartnerThatIsReallyThere) {
  const GreyImages source;
  const Numbered task;
  data::Loader loader(source, mixed_batches_of(task));
  loader.start();
  const data::Batch batch = loader.next();
  EXPECT_EQ(batch.bad, 1);
  int blended = 0;
  int cut = 0;
  for (int i = 0; i < 33; ++i) {
    const data::Sample& sample = batch.samples[i];
    const ImageMix mix = class_labels::mix_of(sample);
    const ClassTarget target = class_labels::target_of(sample);
    const int box = (mix.right - mix.left) * (mix.bottom - mix.top);
    EXPECT_EQ(own_part(task, sample).field<int32_t>(0)[0], sample.index);
    EXPECT_LE(mix.bottom, 64);
    EXPECT_EQ(target.label, sample.index);
    EXPECT_FLOAT_EQ(target.weight, box > 0 ? 1 - box / 16384.0 : mix.weight);
    if (target.weight == 1) continue;
    EXPECT_EQ(mix.partner, 32 - i);
    EXPECT_EQ(target.other_label, batch.samples[32 - i].index);
    ++(box > 0 ? cut : blended);
  }
  EXPECT_GT(std::min(blended, cut), 8);
}

TEST(Batches, OfATaskWithoutClassLabelsHoldItsOwnFieldsAlone) {
  const GreyImages source;
  const Numbered task({.class_labels = false});
  data::Loader loader(source, mixed_batches_of(task));
  loader.start();
  const data::Batch batch = loader.next();
  EXPECT_EQ(batch.buffer->addresses().size(), 2);
  for (const data::Sample& sample : batch.samples) EXPECT_EQ(sample.field<int32_t>(0)[0], sample.index);
}

TEST(Batches, MixupWeightsFollowTheBetaDistribution) {
  Random random(0, RandomUse::mix);
  constexpr int kDraws = 20000;
  for (const double alpha : {0.001, 0.2, 1.0, 4.0}) {
    double variance = 0;
    for (int i = 0; i < kDraws; ++i) {
      const double weight = class_labels::random_mix({.mixup_alpha = alpha}, {8, 8}, 1, random).weight;
      ASSERT_TRUE(weight >= 0.5 && weight <= 1) << weight;
      variance += (weight - 0.5) * (weight - 0.5) / kDraws;
    }
    EXPECT_NEAR(variance * (8 * alpha + 4), 1, 0.03) << alpha;
  }
}

TEST(Tasks, TakeOneSquareSizeUnlessTheySayOtherwise) {
  const TaskSetup wide{.preprocessing = {.size = {32, 64}}};
  const TaskSetup two_sizes{.preprocessing = {.size = 32}, .validation = {.size = 48}};
  EXPECT_TRUE(testing::fails_with([&] { Numbered().configure(wide); }, {"square", "32x64"}));
  EXPECT_TRUE(testing::fails_with([&] { Numbered().configure(two_sizes); }, {"--val-img-size"}));
  for (const TaskSetup& setup : {wide, two_sizes})
    EXPECT_NO_THROW(Numbered({.takes_any_size = true}).configure(setup));
}

TEST(Goals, PreferTheDirectionThatTheyDeclare) {
  EXPECT_TRUE(Goal("error", Better::lower).prefers(1, 2));
  EXPECT_TRUE(Goal("loss", Better::higher).prefers(2, 1));
  EXPECT_TRUE(Goal("accuracy").prefers(2, 1));
  EXPECT_TRUE(Goal("loss").prefers(1, 2));
  for (const Better better : {Better::higher, Better::lower}) {
    EXPECT_FALSE(Goal("score", better).prefers(1, 1));
    EXPECT_FALSE(Goal("score", better).prefers(NAN, 1));
  }
}

}  // namespace
}  // namespace kiln
