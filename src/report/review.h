#pragma once

#include "kiln/task.h"
#include "report/html.h"

namespace kiln::report {

/// The part of a report that looks into one validation: results by class, and either the confusions and the
/// worst mistakes or, for a task that does not classify, drawn predictions. It reads some images again.
Html review(const Task& task, const data::Source& source, std::span<const Finding> findings,
            data::Preprocessing preprocessing);

}  // namespace kiln::report
