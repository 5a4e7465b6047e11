#pragma once

#include "kiln/dataset.h"
#include "kiln/task_reporting.h"
#include "report/html.h"

namespace kiln::report {

/// The part of a report that looks into one validation: results by class, the confusions and the worst
/// mistakes, and drawn predictions, as far as the task has them. It reads some images again.
Html review(const TaskReporting& task, const data::Classes& classes, const data::Source& source,
            std::span<const Finding> findings, data::Preprocessing preprocessing);

}  // namespace kiln::report
