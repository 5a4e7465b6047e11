#include "train/consistency.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/checksum.h"
#include "base/host.h"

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

}  // namespace kiln::train
