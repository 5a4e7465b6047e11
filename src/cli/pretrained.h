#pragma once

#include "cli/command.h"
#include "kiln/model.h"
#include "runtime/cluster.h"

namespace kiln::cli {

Flag pretrained_flag(bool& is_pretrained);

/// The repository of timm's weights for the model's name and tag. Throws UsageError if timm has none.
std::string repository_of(const Model& model);

/// The folder of those weights, which the first rank fetches. Every rank calls this together.
std::string fetch_pretrained(const Model& model, Cluster& cluster);

}  // namespace kiln::cli
