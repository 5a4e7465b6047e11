// Which score a run goes by, and what its log says of that score.
#pragma once

#include "kiln/task.h"
#include "train/progress.h"

namespace kiln::train {

/// The task's own goal if `metric` is empty. Throws an Error that names --eval-metric if it has no such
/// score.
Goal goal_named(const Task& task, const std::string& metric);

/// An epoch's validation score: the EMA's if there is one. NaN if the epoch was not validated.
double judged_score(const LogRow& row, const std::string& name);

/// From the best epoch to the latest that was validated, not counting the first `spared` of the run.
int epochs_without_gain(std::span<const LogRow> history, const Goal& goal, int spared);

/// Whether `scores` has a lower loss than every epoch before `step` that equals it in the goal. On a small
/// validation set many epochs do.
bool wins_tie(const LogRow& scores, std::span<const LogRow> history, int64_t step, const Goal& goal);

}  // namespace kiln::train
