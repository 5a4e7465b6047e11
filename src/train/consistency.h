// Checks that a job is one run: across its ranks, and across a restart.
#pragma once

#include <span>

#include "runtime/cluster.h"
#include "step/rule_state.h"
#include "train/progress.h"

namespace kiln::train {

/// Throws on every rank if one was started with other settings or sees other data than rank 0.
void require_same_start(Cluster& cluster, const Settings& settings, uint64_t data_fingerprint);

/// Throws on every rank if one's weights have diverged from the others'. Returns their checksum.
uint32_t require_same_weights(Cluster& cluster, std::span<const float> weights);

/// Each rank keeps the state of the matrices that it transforms. This adds the others' to the root's `all`.
void gather_kept(Cluster& cluster, const std::map<std::string, KeptValues>& own,
                 std::map<std::string, KeptValues>& all);

}  // namespace kiln::train
