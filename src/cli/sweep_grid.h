// From `--vary` and `--seeds` to the runs of a sweep.
#pragma once

#include "cli/command.h"
#include "report/sweep_results.h"

namespace kiln::cli {

/// A run for each combination and seed, with the seeds of a combination together. `flags` are those that may
/// be varied. Throws UsageError.
std::vector<report::SweepRun> sweep_grid(const std::vector<std::string>& varied, std::span<const Flag> flags,
                                         int64_t first_seed, int seeds);

/// The arguments that give `kiln train` these values.
std::vector<std::string> words_for(const report::Variation& variation, std::span<const Flag> flags);

/// The parser adds a varied list of numbers to the command's own. Throws UsageError if it has, in `parsed`.
void require_lists_as_varied(const report::Variation& variation, std::span<const Flag> parsed);

}  // namespace kiln::cli
