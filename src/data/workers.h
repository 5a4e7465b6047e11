// How many threads read data.
#pragma once

#include <cstdint>
#include <functional>

namespace kiln::data {

/// The cores in this process's affinity mask, which a launcher or a scheduler may have narrowed.
int usable_cores();

/// `requested`, or for 0 one for each usable core, up to 16.
int choose_workers(int requested);

/// Warns, once, if this process is held to one core of a larger machine.
void warn_if_bound_to_one_core();

/// Calls `action(worker, item)` for every item, and then rethrows the failure of the lowest item, if any.
void parallel_for(int64_t items, int workers, const std::function<void(int, int64_t)>& action);

}  // namespace kiln::data
