#pragma once

#include <span>

#include "data/image.h"
#include "kiln/task.h"

namespace kiln {

/// The first `count` samples of a training batch, mixed as the model will see them and with their targets
/// marked, in rows of a nearly square grid. The batch itself stays as it is.
data::Image contact_sheet(const Task& task, std::span<const data::Sample> batch, int count);

}  // namespace kiln
