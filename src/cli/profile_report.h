// What `kiln bench step --profile` prints and writes.
#pragma once

#include "cli/json.h"
#include "lab/profiler.h"

namespace kiln::cli {

/// Each launch in order, then each kind of kernel from the dearest down.
void print_profile(const lab::Profile& profile);
Json profile_json(const lab::Profile& profile);
/// In the Trace Event Format, with a track for each stream.
std::string trace_events(const lab::Profile& profile, const std::string& device);

}  // namespace kiln::cli
