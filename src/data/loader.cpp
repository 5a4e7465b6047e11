#include "data/loader.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/check.h"
#include "base/log.h"
#include "data/augment.h"
#include "data/permutation.h"
#include "data/transform.h"
#include "data/workers.h"

namespace kiln::data {
namespace {

std::shared_ptr<std::byte> allocate_on_heap(size_t bytes) {
  return {new std::byte[bytes], std::default_delete<std::byte[]>()};
}

LoaderOptions with_defaults(LoaderOptions options) {
  options.workers = choose_workers(options.workers);
  if (!options.allocate) options.allocate = allocate_on_heap;
  return options;
}

// Enough work to dwarf the cost of handing it out, and little enough to spread a batch over the workers.
int samples_per_task(const Preprocessing& preprocessing) {
  constexpr int64_t kPixelsPerTask = 1 << 16;
  return static_cast<int>(std::max<int64_t>(kPixelsPerTask / preprocessing.size / preprocessing.size, 1));
}

}  // namespace

struct Loader::Slot {
  explicit Slot(const LoaderOptions& options)
      : shape(options.preprocessing.shape()), indices(options.batch_size), was_bad(options.batch_size) {
    const size_t count = options.batch_size;
    const size_t pixel_bytes = count * shape.bytes();
    constexpr size_t kAlignment = 256;
    const size_t targets_at = (pixel_bytes + kAlignment - 1) / kAlignment * kAlignment;
    const size_t mixes_at = targets_at + count * sizeof(ClassTarget);
    memory = options.allocate(mixes_at + count * sizeof(ImageMix));
    pixels = {reinterpret_cast<uint8_t*>(memory.get()), pixel_bytes};
    targets = {reinterpret_cast<ClassTarget*>(memory.get() + targets_at), count};
    mixes = {reinterpret_cast<ImageMix*>(memory.get() + mixes_at), count};
  }

  MutableView image(int sample) const { return MutableView::packed(&pixels[sample * shape.bytes()], shape); }

  ImageShape shape;
  std::shared_ptr<std::byte> memory;
  std::span<uint8_t> pixels;
  std::span<ClassTarget> targets;
  std::span<ImageMix> mixes;
  std::vector<int64_t> indices;
  std::vector<uint8_t> was_bad;  // Not bits, as threads write neighbours.
};

struct Loader::Worker {
  explicit Worker(const Preprocessing& options) : decoder(options), transform(options) {}

  Decoder decoder;
  Transform transform;
};

Loader::Loader(const Source& source, LoaderOptions options)
    : source_(source),
      options_(with_defaults(std::move(options))),
      images_(source, int64_t{options_.cache_mb} * 1'000'000),
      bad_images_(source),
      prefetcher_({.workers = options_.workers,
                   .slots = options_.slots,
                   .batch_size = options_.batch_size,
                   .samples_per_task = samples_per_task(options_.preprocessing)},
                  [this](const Prefetcher::Task& task) {
                    options_.mode == Mode::training ? fill_training(task) : fill_evaluation(task);
                  }) {
  const int64_t batch_size = options_.batch_size;
  if (options_.mode == Mode::training) {
    steps_per_epoch_ = source.size() / (batch_size * options_.ranks);
    require(steps_per_epoch_ > 0,
            "the training set has {} images, fewer than one global batch of {}; lower --batch-size",
            source.size(), batch_size * options_.ranks);
    log::info("Input:  {} worker(s) a rank, on {} usable core(s)", options_.workers, usable_cores());
  } else {
    const int64_t share = first_of_rank(options_.rank + 1) - first_of_rank(options_.rank);
    steps_per_epoch_ = (share + batch_size - 1) / batch_size;
  }
  warn_if_bound_to_one_core();
  for (int i = 0; i < options_.slots; ++i) slots_.emplace_back(options_);
  for (int i = 0; i < options_.workers; ++i)
    workers_.push_back(std::make_unique<Worker>(options_.preprocessing));
}

Loader::~Loader() = default;

void Loader::start(int64_t epoch, int64_t step) {
  const int64_t end =
      options_.mode == Mode::training ? std::numeric_limits<int64_t>::max() : (epoch + 1) * steps_per_epoch_;
  prefetcher_.start(epoch * steps_per_epoch_ + step, end);
}

Batch Loader::next() {
  Prefetcher::Lease lease = prefetcher_.next();
  const Slot& slot = slots_[lease.slot()];
  const int64_t epoch = lease.batch() / steps_per_epoch_;
  const int64_t step = lease.batch() % steps_per_epoch_;
  int64_t count = options_.batch_size;
  if (options_.mode == Mode::evaluation) {
    count = std::min(count, first_of_rank(options_.rank + 1) - first_of_rank(options_.rank) - step * count);
  }
  // A partner's label is known only now, as another worker may have had to replace it.
  for (int i = 0; i < count; ++i) {
    if (slot.targets[i].weight < 1) slot.targets[i].other_label = slot.targets[slot.mixes[i].partner].label;
  }
  return {.pixels = slot.pixels,
          .targets = slot.targets,
          .mixes = slot.mixes,
          .indices = std::span(slot.indices).first(count),
          .bad = static_cast<int>(std::ranges::count(slot.was_bad, 1)),
          .epoch = epoch,
          .step = step,
          .lease = std::move(lease)};
}

template <class Render>
bool Loader::try_image(int64_t index, Decoder& decoder, const Render& render) {
  try {
    images_.open(index, decoder);
    render();
    return true;
  } catch (const Error& error) {
    bad_images_.report(index, error.what());
    return false;
  }
}

void Loader::fill_training(const Prefetcher::Task& task) {
  Slot& slot = slots_[task.slot];
  Worker& worker = *workers_[task.worker];
  const Augmentation& augmentation = options_.augmentation;
  const Size size{slot.shape.width, slot.shape.height};
  const int64_t epoch = task.batch / steps_per_epoch_;
  const int64_t first =
      (task.batch % steps_per_epoch_ * options_.ranks + options_.rank) * options_.batch_size;
  const Permutation order(source_.size(), Random(options_.seed, RandomUse::shuffle, epoch));

  for (int i = task.begin; i < task.end; ++i) {
    const auto random_for = [&](RandomUse use) { return Random(options_.seed, use, epoch, first + i); };
    int64_t index = order[first + i];
    const auto render = [&] {
      Random random = random_for(RandomUse::augment);
      worker.transform.augment(
          worker.decoder, augmentation, random, slot.image(i),
          augmentation.crop == Crop::boxes ? source_.boxes(index) : std::vector<ObjectBox>());
    };
    slot.was_bad[i] = 0;
    for (Random substitutes = random_for(RandomUse::substitute); !try_image(index, worker.decoder, render);) {
      bad_images_.require_at_most(options_.max_bad_share);
      slot.was_bad[i] = 1;
      index = substitutes.below(source_.size());
    }

    ImageMix mix;
    if (const int partner = options_.batch_size - 1 - i; augmentation.mixing.enabled() && partner != i) {
      Random random = random_for(RandomUse::mix);
      mix = random_mix(augmentation.mixing, size, partner, random);
    }
    slot.indices[i] = index;
    slot.mixes[i] = mix;
    slot.targets[i] = {.label = source_.label(index), .weight = own_share(mix, size)};
  }
}

void Loader::fill_evaluation(const Prefetcher::Task& task) {
  Slot& slot = slots_[task.slot];
  Worker& worker = *workers_[task.worker];
  const int64_t first = first_of_rank(options_.rank) + task.batch % steps_per_epoch_ * options_.batch_size;

  for (int i = task.begin; i < task.end; ++i) {
    const int64_t index = first + i;
    const auto render = [&] { worker.transform.centre_crop(worker.decoder, slot.image(i)); };
    const bool is_real = index < first_of_rank(options_.rank + 1);
    const bool is_good = is_real && try_image(index, worker.decoder, render);
    if (!is_good) std::fill_n(slot.image(i).pixels, slot.shape.bytes(), 0);
    slot.was_bad[i] = is_real && !is_good ? 1 : 0;
    slot.indices[i] = index;
    slot.mixes[i] = {};
    slot.targets[i] = {.label = is_good ? source_.label(index) : kNoLabel};
  }
}

}  // namespace kiln::data
