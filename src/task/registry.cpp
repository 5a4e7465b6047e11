#include "task/registry.h"

#include <fmt/ranges.h>

#include <map>

#include "base/check.h"
#include "base/suggest.h"
#include "kiln/task.h"

namespace kiln {
namespace {

auto& makers() {
  static std::map<std::string, std::function<std::unique_ptr<Task>()>> by_name;
  return by_name;
}

}  // namespace

void register_task(const std::string& name, std::function<std::unique_ptr<Task>()> make) {
  require(makers().emplace(name, std::move(make)).second, "there is already a task named '{}'", name);
}

std::unique_ptr<Task> make_task(const std::string& name) {
  const auto found = makers().find(name);
  require(found != makers().end(), "unknown task '{}'{}; the tasks are {}", name,
          suggestion(name, task_names()), fmt::join(task_names(), ", "));
  return found->second();
}

std::vector<std::string> task_names() {
  std::vector<std::string> names;
  for (const auto& [name, make] : makers()) names.push_back(name);
  return names;
}

std::optional<std::string> task_that_reads(const std::string& path) {
  for (const auto& [name, make] : makers()) {
    const std::unique_ptr<Task> task = make();
    if (const auto* format = task->as<OwnFormat>(); format != nullptr && format->recognizes(path))
      return name;
  }
  return std::nullopt;
}

}  // namespace kiln
