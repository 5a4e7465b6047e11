#include "kiln/task.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/check.h"
#include "base/json.h"
#include "task/registry.h"

namespace kiln {

data::Dataset TaskData::open(const data::DatasetOptions& options) {
  try {
    return data::open_dataset(options);
  } catch (const Error& error) {
    const std::optional<std::string> reader = task_that_reads(options.data);
    if (!reader) throw;
    fail("{}; --task {} may read it", error.what(), *reader);
  }
}

std::string TaskReporting::describe(const Finding& finding, const std::string& file, bool json) const {
  if (json) return text_of({{"file", file}, {"output", finding}});
  return fmt::format("{}\n  {}", file, fmt::join(finding, " "));
}

void Task::configure(TaskSetup setup) {
  if (!traits_.takes_any_size) {
    require(setup.preprocessing.size.is_square(), "this task takes square images, not {}; give --img-size",
            to_string(setup.preprocessing.size));
    require(
        setup.validation_size() == setup.preprocessing.size,
        "this task validates at the size that it trains at; leave out --val-img-size and --val-input-size");
  }
  setup_ = std::move(setup);
}

std::vector<Flag> Task::stored_flags() {
  std::vector<Flag> flags = model_flags();
  if (auto* format = dynamic_cast<OwnFormat*>(this))
    std::ranges::move(format->learnt_from_data(), std::back_inserter(flags));
  return flags;
}

}  // namespace kiln
