#include "train/consistency.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/checksum.h"
#include "base/host.h"
#include "base/json.h"

namespace kiln::train {
namespace {

// Paths and resources, which hosts may have their own of.
constexpr std::array kLocalSettings{"data",      "val-data", "class-map",         "image-root",
                                    "cache-dir", "cache-mb", "workers",           "threads",
                                    "output",    "resume",   "initial-checkpoint"};

bool is_among(const std::string& key, const auto& keys) { return std::ranges::count(keys, key) > 0; }

std::string where(const Cluster& cluster) {
  return fmt::format("rank {} on {}", cluster.rank(), host_name());
}

void require_no_complaint(Cluster& cluster, const std::string& own) {
  for (const std::string& complaint : cluster.gather(own)) require(complaint.empty(), "{}", complaint);
}

}  // namespace

void require_same_start(Cluster& cluster, const Settings& settings, uint64_t data_fingerprint) {
  std::string complaint;
  for (const auto& [key, value] : settings) {
    if (is_among(key, kLocalSettings)) continue;
    const std::string roots = cluster.broadcast_text(value);
    if (roots != value)
      complaint = fmt::format("{} has --{} {}, and rank 0 has {}", where(cluster), key, value, roots);
  }
  if (cluster.broadcast_text(std::to_string(data_fingerprint)) != std::to_string(data_fingerprint)) {
    complaint = fmt::format("{} sees other images or labels in --data than rank 0 does", where(cluster));
  }
  require_no_complaint(cluster, complaint);
}

uint32_t require_same_weights(Cluster& cluster, std::span<const float> weights) {
  const uint32_t own = checksum(std::as_bytes(weights));
  const std::vector<std::string> all = cluster.gather(std::to_string(own));
  const auto holders = [&](const std::string& sum) { return std::ranges::count(all, sum); };
  const bool diverged = all[cluster.rank()] != *std::ranges::max_element(all, {}, holders);
  require_no_complaint(cluster, diverged
                                    ? fmt::format("the weights of {} have diverged from the other ranks'; "
                                                  "suspect its hardware, and resume without it",
                                                  where(cluster))
                                    : "");
  return own;
}

// A matrix at a time, summed with the other ranks' zeros, so that only the root ever holds them all.
void gather_kept(Cluster& cluster, const std::map<std::string, KeptValues>& own,
                 std::map<std::string, KeptValues>& all) {
  OrderedJson shapes = OrderedJson::object();
  for (const auto& [name, kept] : own) shapes[name] = kept.shape;
  const std::vector<std::string> listings = cluster.gather(text_of(shapes));
  for (int rank = 1; rank < cluster.size(); ++rank) {
    const OrderedJson listing = OrderedJson::parse(listings[rank]);
    for (const auto& [name, shape] : listing.items()) {
      KeptValues kept{shape.get<Shape>(), {}};
      kept.values = rank == cluster.rank() ? own.at(name).values : std::vector<float>(elements(kept.shape));
      cluster.start_sum(kept.values.data(), kept.values.size(), DType::fp32);
      cluster.finish_sums();
      if (cluster.is_root()) all[name] = std::move(kept);
    }
  }
}

}  // namespace kiln::train
