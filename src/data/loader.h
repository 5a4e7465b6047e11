// Batches of images, and of whatever fields a task gives them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "data/bad_images.h"
#include "data/batch_buffer.h"
#include "data/image_cache.h"
#include "data/order.h"
#include "data/prefetcher.h"
#include "kiln/augmentation.h"
#include "kiln/data.h"

namespace kiln::data {

enum class Mode { training, evaluation };

/// Where a training batch lies in a run, which fixes all of its random numbers.
struct BatchPosition {
  uint64_t seed;
  int64_t epoch;
  int64_t first;  ///< The place of its first sample in the epoch's order.

  Random random(RandomUse use, int sample) const { return Random(seed, use, epoch, first + sample); }
};

struct LoaderOptions {
  Mode mode = Mode::training;
  Preprocessing preprocessing;
  Augmentation augmentation;  ///< Training only.
  int batch_size = 1;         ///< Per rank.
  int rank = 0;
  int ranks = 1;
  uint64_t seed = 0;
  int workers = 0;              ///< 0 chooses from the affinity mask.
  int slots = 5;                ///< The batches that the caller holds at once, plus those to prefetch.
  double max_bad_share = 0.05;  ///< Training stops once this rank has met more of the set's images bad.
  int cache_mb = 1024;          ///< For keeping small images decoded.
  Allocator allocate;           ///< Called by the constructor only, once a slot. Empty means the heap.

  /// If the device holds the images, as `decode_all` returned them. A batch's first input is then an
  /// ImagePlacement for each sample, and its pixels are not written.
  std::span<const uint8_t> resident = {};

  // As in Task. Without them, a sample is `Original::crop` alone.
  std::vector<Field> fields;
  std::function<void(Original&, const Sample&)> prepare;
  /// For fields that depend on several samples. An input thread calls it on each training batch, once all of
  /// its samples are prepared and its bad images replaced.
  std::function<void(std::span<const Sample>, const BatchPosition&)> collate;

  OrderOptions order = {};  ///< Training only.
  /// Evaluation only: whether the ranks take a batch each in turn, so that their results can be passed on in
  /// order.
  bool takes_turns = false;
};

/// Its memory is refilled once it is destroyed. It must not outlive its Loader.
struct Batch {
  std::span<const uint8_t> pixels;  ///< NHWC, from the allocator, and always of the full batch size.
  std::span<const Sample> samples;  ///< Fewer at the end of an evaluation, where the other pixels are black.
  /// Bad images: replaced in training; black and with kNoLabel, but real samples, in evaluation.
  int bad = 0;
  std::span<const uint8_t> was_bad;     ///< 1 for each of those.
  std::span<const std::string> faults;  ///< Why, for each of those.
  const BatchBuffer* buffer = nullptr;
  int64_t epoch = 0;
  int64_t step = 0;  ///< Within the epoch.
  Prefetcher::Lease lease;

  int count() const { return static_cast<int>(samples.size()); }
};

/// Training draws one permutation for each (seed, epoch), cuts it into global batches and drops the
/// remainder; a sample's augmentation depends on its position there, and not on the workers or ranks.
/// Evaluation gives each rank an equal run of the images, in order.
class Loader {
 public:
  /// `source` must outlive the loader. Refuses a training set smaller than one global batch.
  Loader(const Source& source, LoaderOptions options);
  ~Loader();

  /// In training, the same on every rank. In evaluation, this rank's own, which may be 0.
  int64_t steps_per_epoch() const { return steps_per_epoch_; }

  /// Begins to prefetch. Training runs on across epochs. Evaluation makes one pass for each call.
  void start(int64_t epoch = 0, int64_t step = 0);

  /// Waits for the next batch, and rethrows what went wrong while it was made.
  Batch next();

  /// Gives the samples another size, from the next `start` on. The caller must hold no batch.
  void resize(ImageSize size);
  /// Writes the pixels of a batch that left them to the device, for people to look at.
  void draw(const Batch& batch) const;

  /// In `next`, since construction.
  double seconds_waited() const { return prefetcher_.seconds_waited(); }
  int ready_batches() const { return prefetcher_.ready(); }
  /// How many different images this rank has found to be bad.
  int64_t bad_images() const { return bad_images_.count(); }
  int workers() const { return options_.workers; }

 private:
  struct Slot;
  class Worker;

  void make_slots_and_workers();
  void fill_training(const Prefetcher::Chunk& chunk);
  void fill_evaluation(const Prefetcher::Chunk& chunk);
  void collate(const Prefetcher::Chunk& whole);
  BatchPosition position_of(int64_t batch) const;
  bool try_sample(const Prefetcher::Chunk& chunk, int number, int64_t index, const Random& random);
  /// The images that this rank evaluates in a step: from the first, and up to the second.
  std::pair<int64_t, int64_t> evaluated_in(int64_t step) const;

  const Source& source_;
  LoaderOptions options_;
  int64_t steps_per_epoch_ = 0;
  SampleOrder order_;
  ImageCache images_;
  BadImages bad_images_;
  std::vector<Slot> slots_;
  std::vector<std::unique_ptr<Worker>> workers_;
  Prefetcher prefetcher_;  // Last, so that its threads stop before the rest is destroyed.
};

}  // namespace kiln::data
