#include "step/buckets.h"

#include "ops/internal.h"

namespace kiln {
namespace {

struct Bucket {
  int64_t begin;
  int64_t end;

  bool empty() const { return begin == end; }

  Tensor in(Graph& graph, Region region, DType dtype = DType::fp32) const {
    return graph.at(region, begin * size_of(dtype), {dtype, {end - begin}});
  }
};

// Whole tensors, from the first layers on. The first bucket leaves last, when no backward work is left to
// hide it, so sizes start small and grow.
std::vector<Bucket> cut_buckets(const ParameterLayout& layout, size_t bucket_bytes) {
  const auto largest = static_cast<int64_t>(bucket_bytes / sizeof(float));
  int64_t limit = std::max<int64_t>(1, largest / 16);
  std::vector<Bucket> buckets{{0, layout.size()}};
  for (const Parameter& parameter : layout.parameters()) {
    const bool full = parameter.offset + parameter.count() - buckets.back().begin > limit;
    if (!full || parameter.offset <= layout.begin(Role::weight)) continue;
    buckets.back().end = parameter.offset;
    buckets.push_back({parameter.offset, layout.size()});
    limit = std::min(largest, 4 * limit);
  }
  return buckets;
}

// The part of a bucket that holds filters and matrices, whose gradients cuDNN writes in the run's precision.
// Everything else is fp32 already.
Bucket weights_of(const ParameterLayout& layout, Bucket bucket) {
  return {std::clamp(layout.begin(Role::weight), bucket.begin, bucket.end), bucket.end};
}

void widen(Graph& graph, const ParameterLayout& layout, Bucket bucket) {
  const DType precision = graph.options().precision;
  const Bucket weights = weights_of(layout, bucket);
  if (precision == DType::fp32 || weights.empty()) return;
  copy_into(weights.in(graph, Region::gradients), weights.in(graph, Region::half_gradients, precision))
      .urgent = true;
}

void add_accumulated(Graph& graph, Bucket bucket) {
  add_into(bucket.in(graph, Region::gradients), bucket.in(graph, Region::accumulated)).urgent = true;
}

// For an update that reads the 16-bit gradients where they are. Batches are still summed in fp32.
void reduce_in_half(Graph& graph, const ParameterLayout& layout, Bucket bucket, const StepOptions& options) {
  const Bucket weights = weights_of(layout, bucket);
  if (options.accumulation > 1) {
    widen(graph, layout, bucket);
    add_accumulated(graph, bucket);
  }
  if (const Bucket rest{bucket.begin, weights.begin}; options.ranks > 0 && !rest.empty())
    all_reduce(rest.in(graph, Region::gradients)).urgent = true;
  if (weights.empty()) return;
  const Tensor half = weights.in(graph, Region::half_gradients, graph.options().precision);
  if (options.accumulation > 1) copy_into(half, weights.in(graph, Region::gradients)).urgent = true;
  if (options.ranks > 0) all_reduce(half).urgent = true;
}

// Only weights are compressed: the report's counts and the statistics need their precision.
void reduce_compressed(Graph& graph, const ParameterLayout& layout, Bucket bucket) {
  const int64_t split = weights_of(layout, bucket).begin;
  if (bucket.begin < split)
    all_reduce(Bucket{bucket.begin, split}.in(graph, Region::gradients)).urgent = true;
  if (split == bucket.end) return;
  const Tensor gradients = Bucket{split, bucket.end}.in(graph, Region::gradients);
  const Tensor compressed = graph.temporary({DType::bf16, gradients.shape()});
  copy_into(compressed, gradients).urgent = true;
  all_reduce(compressed).urgent = true;
  copy_into(gradients, compressed);
}

}  // namespace

void emit_buckets(Graph& graph, const ParameterLayout& layout, const StepOptions& options) {
  const Bucket whole{0, layout.size()};
  const std::vector<Bucket> buckets =
      options.ranks > 0 ? cut_buckets(layout, options.bucket_bytes) : std::vector{whole};
  for (size_t index = buckets.size(); index-- > 0;) {
    graph.set_layer(fmt::format("bucket.{}", index));
    if (options.update.half_gradients) {
      reduce_in_half(graph, layout, buckets[index], options);
      continue;
    }
    widen(graph, layout, buckets[index]);
    if (options.accumulation > 1) add_accumulated(graph, buckets[index]);
    if (options.ranks == 0) continue;
    if (options.compress) {
      reduce_compressed(graph, layout, buckets[index]);
    } else {
      all_reduce(buckets[index].in(graph, Region::gradients)).urgent = true;
    }
  }
  if (options.accumulation > 1) clear(whole.in(graph, Region::accumulated));
}

void emit_accumulation(Graph& graph, const ParameterLayout& layout) {
  const Bucket whole{0, layout.size()};
  graph.set_layer("accumulation");
  widen(graph, layout, whole);
  add_into(whole.in(graph, Region::accumulated), whole.in(graph, Region::gradients));
}

}  // namespace kiln
