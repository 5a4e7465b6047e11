// A task's terms and scores as named numbers, for logs and for people.
#pragma once

#include "kiln/task.h"
#include "train/progress.h"

namespace kiln::train {

/// "loss" and then each term: a mean, or a percentage of the images.
LogRow figures_of(const Tally& tally, std::span<const Term> terms);

/// The task's scores for `findings`.
LogRow figures_of(const TaskScoring& task, const data::Source& source, std::span<const Finding> findings);

void append(LogRow& row, std::string_view prefix, std::span<const LogRow::value_type> figures);

/// "loss 0.4210 top-1 87.25"
std::string describe(std::span<const LogRow::value_type> figures);

}  // namespace kiln::train
