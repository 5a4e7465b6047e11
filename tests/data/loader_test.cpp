#include "data/loader.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <numeric>
#include <set>
#include <stdexcept>
#include <thread>

#include "data/permutation.h"
#include "data/workers.h"
#include "fixtures.h"

namespace kiln::data {
namespace {

using Indices = std::vector<int64_t>;

// A source as a user would write one. Each image's label is its index.
class Pictures : public Source {
 public:
  explicit Pictures(int64_t size, const std::set<int64_t>& bad = {}) {
    for (int64_t i = 0; i < size; ++i) files_.push_back(bad.contains(i) ? "garbage" : png(i));
  }

  int64_t size() const override { return std::ssize(files_); }
  int32_t label(int64_t index) const override { return static_cast<int32_t>(index); }
  std::string name(int64_t index) const override { return fmt::format("picture <{}>", index); }
  std::string_view read(int64_t index, std::string& /*buffer*/) const override {
    ++reads;
    if (index == breaks_at) throw std::logic_error("the store is down");
    return files_[index];
  }

  mutable std::atomic<int> reads = 0;
  int64_t breaks_at = -1;

 private:
  std::vector<std::string> files_;
};

LoaderOptions small(LoaderOptions options) {
  // Small enough to be quick, and large enough that a batch is several chunks.
  options.preprocessing.size = 128;
  return options;
}

struct Taken {
  Indices indices;
  std::vector<size_t> images;  // Hashes of their pixels.
  int bad = 0;

  void add(const Batch& batch) {
    const size_t bytes = batch.samples[0].pixels.shape().bytes();
    for (int i = 0; i < batch.count(); ++i) {
      indices.push_back(batch.samples[i].index);
      images.push_back(
          std::hash<std::string_view>()({reinterpret_cast<const char*>(&batch.pixels[i * bytes]), bytes}));
    }
    bad += batch.bad;
  }
  bool operator==(const Taken&) const = default;
};

// The global batches of `steps` training steps.
Taken train(const Source& source, LoaderOptions options, int steps, int64_t epoch = 0, int64_t step = 0) {
  std::vector<std::unique_ptr<Loader>> loaders;
  for (options.rank = 0; options.rank < options.ranks; ++options.rank) {
    loaders.push_back(std::make_unique<Loader>(source, small(options)));
    loaders.back()->start(epoch, step);
  }
  Taken taken;
  for (int i = 0; i < steps; ++i) {
    for (const auto& loader : loaders) taken.add(loader->next());
  }
  return taken;
}

size_t distinct(const auto& values) { return std::set(values.begin(), values.end()).size(); }

TEST(Permutation, HoldsEveryIndexOnce) {
  for (const int64_t size : {1, 2, 3, 255, 256, 257, 1024, 1025, 5000}) {
    const Permutation order(size, Random(1, RandomUse::shuffle));
    std::vector<int> seen(size);
    for (int64_t i = 0; i < size; ++i) ++seen.at(order[i]);
    EXPECT_EQ(std::ranges::count(seen, 1), size);
  }
}

TEST(Permutation, MakesEveryOrderEquallyLikely) {
  constexpr int kOrders = 120;
  constexpr int kEach = 100;
  std::map<Indices, int> counts;
  for (int epoch = 0; epoch < kOrders * kEach; ++epoch) {
    const Permutation order(5, Random(0, RandomUse::shuffle, epoch));
    ++counts[{order[0], order[1], order[2], order[3], order[4]}];
  }
  ASSERT_EQ(counts.size(), kOrders);
  double chi_squared = 0;
  for (const auto& [order, count] : counts) chi_squared += 1.0 * (count - kEach) * (count - kEach) / kEach;
  EXPECT_LT(chi_squared, 172);  // The 99.9th percentile at 119 degrees of freedom.
}

TEST(Training, EachEpochHasItsOwnOrderAndRanksShareNoSample) {
  const Pictures source(26);
  const LoaderOptions options{.batch_size = 4, .ranks = 3};
  const Taken first = train(source, options, 2);
  EXPECT_EQ(distinct(first.indices), 24);
  EXPECT_EQ(first, train(source, options, 2));
  EXPECT_NE(first.indices, train(source, options, 2, 1).indices);
  EXPECT_NE(first.indices, train(source, {.batch_size = 4, .ranks = 3, .seed = 1}, 2).indices);
}

TEST(Training, BatchesDoNotDependOnWorkersRanksOrTheCache) {
  const Pictures source(50, {3, 17});
  const Augmentation all{.jitter = {0.4, 0.4, 0.4}, .erase_probability = 0.5};
  const Taken plain = train(source, {.augmentation = all, .batch_size = 24, .workers = 1}, 5);
  EXPECT_GT(plain.bad, 0);
  EXPECT_EQ(distinct(plain.images), plain.images.size()) << "a crop was repeated";
  EXPECT_EQ(plain, train(source, {.augmentation = all, .batch_size = 24, .workers = 8}, 5));
  EXPECT_EQ(plain, train(source, {.augmentation = all, .batch_size = 8, .ranks = 3, .cache_mb = 0}, 5));
}

TEST(Training, ResumesAnywhereAndRunsOnAcrossEpochs) {
  const Pictures source(14);
  const Taken unbroken = train(source, {.batch_size = 4}, 8);
  const Taken resumed = train(source, {.batch_size = 4}, 3, 1, 2);
  EXPECT_TRUE(std::equal(resumed.images.rbegin(), resumed.images.rend(), unbroken.images.rbegin()));

  Loader loader(source, small({.batch_size = 4}));
  loader.start(7, 0);
  loader.start(1, 2);
  Taken restarted;
  for (const auto& position : {Indices{1, 2}, {2, 0}, {2, 1}}) {
    const Batch batch = loader.next();
    EXPECT_EQ((Indices{batch.epoch, batch.step}), position);
    restarted.add(batch);
  }
  EXPECT_EQ(restarted, resumed);
}

TEST(Training, EveryRankTakesTheSameSteps) {
  const Pictures source(23);
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(Loader(source, small({.batch_size = 2, .rank = rank, .ranks = 3})).steps_per_epoch(), 3);
  }
  EXPECT_TRUE(fails_with([&] { train(source, {.batch_size = 8, .ranks = 3}, 1); },
                         {"23 images", "24", "--batch-size"}));
}

TEST(Training, AnAlternatingFlipIsDrawnOnceAndReversedEachEpoch) {
  const Pictures source(16);
  const auto images_in = [&](int64_t epoch, const Augmentation& augmentation) {
    const Taken taken = train(source, {.augmentation = augmentation, .batch_size = 16}, 1, epoch);
    std::vector<size_t> by_index(16);
    for (size_t i = 0; i < 16; ++i) by_index[taken.indices[i]] = taken.images[i];
    return by_index;
  };
  const std::vector<size_t> plain = images_in(0, {.crop = Crop::centre, .hflip = 0});
  const Augmentation alternating{.crop = Crop::centre, .alternates_flips = true};
  const std::vector<size_t> even = images_in(2, alternating);
  const std::vector<size_t> odd = images_in(3, alternating);
  int flipped = 0;
  for (size_t i = 0; i < 16; ++i) {
    EXPECT_NE(even[i] == plain[i], odd[i] == plain[i]) << i;
    flipped += even[i] != plain[i] ? 1 : 0;
  }
  EXPECT_NEAR(flipped, 8, 6);
  EXPECT_EQ(images_in(0, alternating), even);
  EXPECT_EQ(images_in(1, {.crop = Crop::centre, .hflip = 0, .alternates_flips = true}), plain);
}

TEST(Training, ABadImageIsReplacedAndNamedOnce) {
  const Pictures source(8, {5});
  Taken taken;
  const std::string messages = messages_of([&] { taken = train(source, {.batch_size = 8}, 3); });
  EXPECT_EQ(taken.bad, 3);
  EXPECT_EQ(taken.indices.size(), 24);
  EXPECT_EQ(std::ranges::count(taken.indices, 5), 0);
  EXPECT_EQ(count_in(messages, "picture <5>: not a JPEG"), 1) << messages;
}

TEST(Training, TooManyBadImagesStopIt) {
  const auto run = [](const Pictures& source, double share) {
    train(source, {.batch_size = 2, .max_bad_share = share}, 5);
  };
  EXPECT_NO_THROW(run(Pictures(10, {1, 2}), 0.2));
  EXPECT_TRUE(fails_with([&] { run(Pictures(10, {1, 2, 3}), 0.2); }, {"3 of 10", "--max-bad-share"}));
  EXPECT_TRUE(fails_with([&] { run(Pictures(2, {0, 1}), 1); }, {"every image is bad"}));
}

TEST(Training, AWorkersFailureResurfaces) {
  Pictures source(8);
  source.breaks_at = 2;
  EXPECT_THROW(train(source, {.batch_size = 8}, 1), std::logic_error);
}

TEST(Training, CollatesEachBatchOnceAndOnlyWhenItIsWhole) {
  const Pictures source(33, {4});
  const auto prepare = [](Original& original, const Sample& sample) {
    original.crop(sample.pixels);
    sample.field<int32_t>(0)[0] = sample.label;
  };
  const auto add_up = [](std::span<const Sample> batch, const BatchPosition&) {
    for (const Sample& sample : batch.subspan(1))
      batch[0].field<int32_t>(0)[0] += sample.field<int32_t>(0)[0];
  };
  Loader loader(source, small({.batch_size = 33,
                               .workers = 8,
                               .fields = {{DType::int32}},
                               .prepare = prepare,
                               .collate = add_up}));
  loader.start();
  for (int step = 0; step < 20; ++step) {
    const Batch batch = loader.next();
    int64_t total = 0;
    for (const Sample& sample : batch.samples) total += sample.index;
    EXPECT_EQ(batch.samples[0].field<int32_t>(0)[0], total);
  }
}

TEST(Training, AFailureToCollateResurfaces) {
  const auto refuse = [](std::span<const Sample>, const BatchPosition&) { throw std::logic_error("no"); };
  EXPECT_THROW(train(Pictures(8), {.batch_size = 8, .collate = refuse}, 1), std::logic_error);
}

TEST(Training, MemoryIsTakenUpFrontAndStaysFlat) {
  const Pictures source(16);
  std::vector<std::shared_ptr<std::byte>> blocks;
  const auto allocate = [&](size_t bytes) {
    return blocks.emplace_back(new std::byte[bytes], std::default_delete<std::byte[]>());
  };
  Loader loader(source, small({.batch_size = 8, .workers = 1, .slots = 4, .allocate = allocate}));
  loader.start();
  const auto run_epochs = [&](int epochs) {
    for (int i = 0; i < 2 * epochs; ++i) loader.next();
    return heap_bytes_in_use();
  };
  const int64_t settled = run_epochs(10);
  EXPECT_LT(run_epochs(100) - settled, 16'000);
  EXPECT_EQ(blocks.size(), 4);
  EXPECT_GT(loader.seconds_waited(), 0);
  const void* pixels = loader.next().pixels.data();
  EXPECT_TRUE(std::ranges::any_of(blocks, [&](const auto& block) { return block.get() == pixels; }));
}

TEST(Training, AHeldBatchIsLeftAlone) {
  const Pictures source(8);
  Loader loader(source, small({.batch_size = 2, .slots = 2}));
  loader.start();
  const Batch held = loader.next();
  const Bytes before(held.pixels.begin(), held.pixels.end());
  for (int i = 0; i < 10; ++i) loader.next();
  EXPECT_TRUE(std::ranges::equal(held.pixels, before));
  const Batch last_slot = loader.next();
  EXPECT_TRUE(fails_with([&] { loader.next(); }, {"every slot"}));
}

TEST(Evaluation, ScoresEachImageOnceAtAnyBatchSizeAndRanks) {
  for (const int64_t size : {2, 101}) {
    const Pictures source(size, {1});
    Indices all(size);
    std::iota(all.begin(), all.end(), 0);
    std::set<std::vector<size_t>> results;
    for (const auto& [batch_size, ranks] : {std::pair(1, 1), {7, 2}, {32, 3}, {128, 1}}) {
      Taken taken;
      for (int rank = 0; rank < ranks; ++rank) {
        Loader loader(
            source,
            small({.mode = Mode::evaluation, .batch_size = batch_size, .rank = rank, .ranks = ranks}));
        loader.start();
        for (int64_t step = 0; step < loader.steps_per_epoch(); ++step) {
          const Batch batch = loader.next();
          taken.add(batch);
          for (const Sample& sample : batch.samples)
            EXPECT_EQ(sample.label, sample.index == 1 ? kNoLabel : sample.index);
        }
        EXPECT_TRUE(fails_with([&] { loader.next(); }, {"past its end"}));
      }
      EXPECT_EQ(taken.indices, all);
      EXPECT_EQ(taken.bad, 1);
      results.insert(taken.images);
    }
    EXPECT_EQ(results.size(), 1);
  }
}

TEST(Evaluation, SmallImagesAreReadOnceIfThereIsRoom) {
  for (const int cache_mb : {0, 1}) {
    const Pictures source(6);
    Loader loader(source, small({.mode = Mode::evaluation, .batch_size = 6, .cache_mb = cache_mb}));
    std::vector<Taken> passes(3);
    for (Taken& pass : passes) {
      loader.start();
      pass.add(loader.next());
    }
    EXPECT_EQ(passes[0], passes[2]);
    EXPECT_EQ(source.reads, cache_mb == 0 ? 18 : 6);
  }
}

TEST(Workers, FollowTheAffinityMaskAndWarnOfOneCore) {
  if (usable_cores() == 1) GTEST_SKIP() << "needs two cores";
  const Pictures source(4);
  // A thread has a mask of its own, so this leaves the other tests' alone.
  const auto run_bound = [&] {
    cpu_set_t one_core{};
    CPU_SET(sched_getcpu(), &one_core);
    ASSERT_EQ(sched_setaffinity(0, sizeof one_core, &one_core), 0);
    for (int i = 0; i < 2; ++i) EXPECT_EQ(Loader(source, small({})).workers(), 1);
  };
  EXPECT_EQ(count_in(messages_of([&] { train(source, {}, 1); }), "--bind-to"), 0);
  const std::string messages = messages_of([&] { std::thread(run_bound).join(); });
  EXPECT_EQ(count_in(messages, "--bind-to none"), 1) << messages;
  EXPECT_EQ(count_in(messages, "1 usable core"), 2) << messages;
}

}  // namespace
}  // namespace kiln::data
