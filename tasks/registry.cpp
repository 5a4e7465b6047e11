#include <fmt/ranges.h>

#include <algorithm>

#include "base/check.h"
#include "base/json.h"
#include "base/suggest.h"
#include "tasks/built_in.h"

namespace kiln {
namespace {

struct Entry {
  std::string name;
  std::function<std::unique_ptr<Task>()> make;
};

std::vector<Entry>& entries() {
  static std::vector<Entry> all{{"classification", [] { return tasks::classification(0.1F); }},
                                {"counting", tasks::counting},
                                {"keypoints", tasks::keypoints},
                                {"probe", tasks::linear_probe}};
  return all;
}

}  // namespace

std::string Task::describe(const Finding& finding, const std::string& file, bool json) const {
  if (json) return text_of({{"file", file}, {"output", finding}});
  return fmt::format("{}\n  {}", file, fmt::join(finding, " "));
}

std::string Task::results(const data::Source& /*source*/, std::span<const Finding> /*findings*/) const {
  fail("--results: this model's task has no result format; use --json");
}

void Task::draw(const Finding& /*finding*/, data::MutableView /*image*/) const {
  fail("this model's task has nothing to draw");
}

void register_task(const std::string& name, std::function<std::unique_ptr<Task>()> make) {
  require(std::ranges::count(entries(), name, &Entry::name) == 0, "there is already a task named '{}'", name);
  entries().push_back({name, std::move(make)});
}

std::unique_ptr<Task> make_task(const std::string& name) {
  const auto found = std::ranges::find(entries(), name, &Entry::name);
  require(found != entries().end(), "unknown task '{}'{}; the tasks are {}", name,
          suggestion(name, task_names()), fmt::join(task_names(), ", "));
  return found->make();
}

std::vector<std::string> task_names() {
  std::vector<std::string> names;
  for (const Entry& entry : entries()) names.push_back(entry.name);
  return names;
}

}  // namespace kiln
