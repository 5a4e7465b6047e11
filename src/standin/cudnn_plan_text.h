// An execution plan as text that another process can read. Like cuDNN's, it ends in a null.
#pragma once

#include "standin/cudnn_finalize.h"

namespace kiln::standin {

std::vector<char> text_of_plan(const ExecutionPlan& plan);
ExecutionPlan plan_from_text(const std::vector<char>& text);

}  // namespace kiln::standin
