#include "data/loader.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/check.h"
#include "base/console.h"
#include "data/augment.h"
#include "data/transform.h"
#include "data/workers.h"

namespace kiln::data {
namespace {

std::shared_ptr<std::byte> allocate_on_heap(size_t bytes) {
  return {new std::byte[bytes], std::default_delete<std::byte[]>()};
}

LoaderOptions with_defaults(LoaderOptions options) {
  options.workers = choose_workers(options.workers);
  if (options.order.global_batch == 0)
    options.order.global_batch = int64_t{options.batch_size} * options.ranks;
  if (!options.allocate) options.allocate = allocate_on_heap;
  if (!options.prepare)
    options.prepare = [](Original& original, const Sample& sample) { original.crop(sample.pixels); };
  return options;
}

// Enough work to dwarf the cost of handing it out, and little enough to spread a batch over the workers.
int samples_per_chunk(ImageShape sample) {
  constexpr int64_t kPixelsPerChunk = 1 << 16;
  return static_cast<int>(std::max<int64_t>(kPixelsPerChunk / sample.width / sample.height, 1));
}

}  // namespace

struct Loader::Slot {
  explicit Slot(const LoaderOptions& options)
      : buffer(options.batch_size, options.preprocessing.shape(), options.fields, options.allocate,
               !options.resident.empty()),
        samples(options.batch_size),
        was_bad(options.batch_size),
        faults(options.batch_size) {}

  BatchBuffer buffer;
  std::vector<Sample> samples;
  std::vector<uint8_t> was_bad;  // Not bits, as threads write neighbours.
  std::vector<std::string> faults;
};

// What a thread needs to make samples, and the image that it is at.
class Loader::Worker : public Original {
 public:
  Worker(const Source& source, const LoaderOptions& options)
      : source_(source),
        augmentation_(options.mode == Mode::training ? &options.augmentation : nullptr),
        seed_(options.seed),
        decoder_(options.preprocessing),
        transform_(options.preprocessing) {}

  void turn_to(int64_t index, int64_t epoch, const Random& random) {
    index_ = index;
    epoch_ = epoch;
    random_ = random;
  }

  void open(ImageCache& images) { images.open(index_, decoder_); }

  // It draws the same numbers as `crop`.
  ImagePlacement placement() {
    const bool flip = draw_flip();
    ImagePlacement placed =
        random_shift(augmentation_->crop == Crop::padded ? augmentation_->padding : 0, flip, random_);
    placed.index = static_cast<int32_t>(index_);
    return placed;
  }

  const Source& source() const override { return source_; }
  Size size() const override { return decoder_.size(); }
  const Augmentation* augmentation() const override { return augmentation_; }
  Random& random() override { return random_; }

  void crop(MutableView to) override {
    if (augmentation_ == nullptr) return transform_.centre_crop(decoder_, to);
    random_view(to);
    transform_.distort(to, *augmentation_, random_);
    random_erase(to, *augmentation_, random_);
  }

  void crop_views(std::span<const MutableView> views, bool erases_first) override {
    random_view(views[0]);
    for (const MutableView view : views.subspan(1)) {
      copy(views[0], view);
      transform_.distort(view, *augmentation_, random_);
    }
    for (const MutableView view : views.subspan(erases_first ? 0 : 1))
      random_erase(view, *augmentation_, random_);
  }

  ImageView resized(Size size) override { return transform_.resized(decoder_, size); }

 private:
  void random_view(MutableView to) {
    transform_.random_view(
        decoder_, *augmentation_, random_, draw_flip(), to,
        augmentation_->crop == Crop::boxes ? source_.boxes(index_) : std::vector<ObjectBox>());
  }

  bool draw_flip() {
    if (!augmentation_->alternates_flips || augmentation_->hflip == 0)
      return random_.chance(augmentation_->hflip);
    return Random(seed_, RandomUse::flip, 0, index_).chance(augmentation_->hflip) != (epoch_ % 2 == 1);
  }

  const Source& source_;
  const Augmentation* augmentation_;
  uint64_t seed_;
  Decoder decoder_;
  Transform transform_;
  int64_t index_ = 0;
  int64_t epoch_ = 0;
  Random random_{0, RandomUse::augment};
};

Loader::Loader(const Source& source, LoaderOptions options)
    : source_(source),
      options_(with_defaults(std::move(options))),
      order_(source, options_.seed, options_.mode == Mode::training ? options_.order : OrderOptions()),
      images_(source, int64_t{options_.cache_mb} * 1'000'000),
      bad_images_(source),
      prefetcher_(
          {.workers = options_.workers,
           .slots = options_.slots,
           .batch_size = options_.batch_size,
           .samples_per_chunk = samples_per_chunk(options_.preprocessing.shape())},
          [this](const Prefetcher::Chunk& chunk) {
            options_.mode == Mode::training ? fill_training(chunk) : fill_evaluation(chunk);
          },
          [this](const Prefetcher::Chunk& whole) { collate(whole); }) {
  const int64_t batch_size = options_.batch_size;
  if (options_.mode == Mode::training) {
    steps_per_epoch_ = source.size() / (batch_size * options_.ranks);
    require(steps_per_epoch_ > 0,
            "the training set has {} images, fewer than one global batch of {}; lower --batch-size",
            source.size(), batch_size * options_.ranks);
    console::info("Input:  {} worker(s) a rank, on {} usable core(s)", options_.workers, usable_cores());
  } else {
    while (evaluated_in(steps_per_epoch_).first < evaluated_in(steps_per_epoch_).second) ++steps_per_epoch_;
  }
  warn_if_bound_to_one_core();
  make_slots_and_workers();
}

void Loader::make_slots_and_workers() {
  slots_.clear();
  workers_.clear();
  for (int i = 0; i < options_.slots; ++i) slots_.emplace_back(options_);
  for (int i = 0; i < options_.workers; ++i) workers_.push_back(std::make_unique<Worker>(source_, options_));
}

Loader::~Loader() = default;

void Loader::start(int64_t epoch, int64_t step) {
  const int64_t end =
      options_.mode == Mode::training ? std::numeric_limits<int64_t>::max() : (epoch + 1) * steps_per_epoch_;
  prefetcher_.start(epoch * steps_per_epoch_ + step, end);
}

void Loader::resize(ImageSize size) {
  prefetcher_.start(0, 0);
  options_.preprocessing.size = size;
  make_slots_and_workers();
}

std::pair<int64_t, int64_t> Loader::evaluated_in(int64_t step) const {
  const int64_t batch = options_.batch_size;
  const auto first_of = [&](int rank) { return source_.size() * rank / options_.ranks; };
  const int64_t first = options_.takes_turns ? (step * options_.ranks + options_.rank) * batch
                                             : first_of(options_.rank) + step * batch;
  return {first,
          std::min(first + batch, options_.takes_turns ? source_.size() : first_of(options_.rank + 1))};
}

Batch Loader::next() {
  Prefetcher::Lease lease = prefetcher_.next();
  const Slot& slot = slots_[lease.slot()];
  const int64_t epoch = lease.batch() / steps_per_epoch_;
  const int64_t step = lease.batch() % steps_per_epoch_;
  const int64_t count = options_.mode == Mode::training
                            ? options_.batch_size
                            : evaluated_in(step).second - evaluated_in(step).first;
  return {.pixels = slot.buffer.pixels,
          .samples = std::span(slot.samples).first(count),
          .bad = static_cast<int>(std::ranges::count(slot.was_bad, 1)),
          .was_bad = slot.was_bad,
          .faults = slot.faults,
          .buffer = &slot.buffer,
          .epoch = epoch,
          .step = step,
          .lease = std::move(lease)};
}

void Loader::draw(const Batch& batch) const {
  const ImageShape shape = options_.preprocessing.shape();
  for (size_t i = 0; i < batch.buffer->placements.size(); ++i) {
    const ImagePlacement& placement = batch.buffer->placements[i];
    place(ImageView::packed(&options_.resident[placement.index * shape.bytes()], shape),
          batch.samples[i].pixels, placement, padding_color(options_.augmentation));
  }
}

BatchPosition Loader::position_of(int64_t batch) const {
  return {.seed = options_.seed,
          .epoch = batch / steps_per_epoch_,
          .first = (batch % steps_per_epoch_ * options_.ranks + options_.rank) * options_.batch_size};
}

bool Loader::try_sample(const Prefetcher::Chunk& chunk, int number, int64_t index, const Random& random) {
  Worker& worker = *workers_[chunk.worker];
  Slot& slot = slots_[chunk.slot];
  const Sample& sample = slot.samples[number] = slot.buffer.sample(number, index, source_.label(index));
  clear_fields(sample);
  worker.turn_to(index, chunk.batch / steps_per_epoch_, random);
  if (!options_.resident.empty()) {
    slot.buffer.placements[number] = worker.placement();
    return true;
  }
  try {
    worker.open(images_);
    options_.prepare(worker, sample);
    return true;
  } catch (const Error& error) {
    bad_images_.report(index, slot.faults[number] = error.what());
    return false;
  }
}

void Loader::fill_training(const Prefetcher::Chunk& chunk) {
  Slot& slot = slots_[chunk.slot];
  const BatchPosition position = position_of(chunk.batch);
  const std::vector<int64_t> images =
      order_.from(position.epoch, position.first + chunk.begin, chunk.end - chunk.begin);

  for (int i = chunk.begin; i < chunk.end; ++i) {
    int64_t index = images[i - chunk.begin];
    slot.was_bad[i] = 0;
    for (Random substitutes = position.random(RandomUse::substitute, i);
         !try_sample(chunk, i, index, position.random(RandomUse::augment, i));) {
      bad_images_.require_at_most(options_.max_bad_share);
      slot.was_bad[i] = 1;
      index = substitutes.below(source_.size());
    }
  }
}

void Loader::collate(const Prefetcher::Chunk& whole) {
  if (options_.mode == Mode::training && options_.collate)
    options_.collate(slots_[whole.slot].samples, position_of(whole.batch));
}

void Loader::fill_evaluation(const Prefetcher::Chunk& chunk) {
  Slot& slot = slots_[chunk.slot];
  const auto [first, end] = evaluated_in(chunk.batch % steps_per_epoch_);

  for (int i = chunk.begin; i < chunk.end; ++i) {
    const int64_t index = first + i;
    const bool is_real = index < end;
    const bool is_good = is_real && try_sample(chunk, i, index, Random(0, RandomUse::augment, 0, index));
    if (!is_good) {
      slot.samples[i] = slot.buffer.sample(i, index, kNoLabel);
      const MutableView pixels = slot.samples[i].pixels;
      std::fill_n(pixels.pixels, pixels.shape().bytes(), 0);
    }
    slot.was_bad[i] = is_real && !is_good ? 1 : 0;
  }
}

}  // namespace kiln::data
