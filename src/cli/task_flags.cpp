#include "cli/task_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/console.h"
#include "task/registry.h"

namespace kiln::cli {

TaskFlags::TaskFlags(Kinds kinds) : kinds_(kinds) {
  std::set<std::string> keys;
  for (const std::string& name : task_names()) {
    FlagGroup group{"Task " + name};
    for (Flag& flag : flags_of(*parsed_into_.emplace_back(make_task(name)))) {
      if (!keys.insert(key_of(flag)).second) continue;  // Tasks may share a name; `apply` copies by key.
      flag.origin = &origins_.emplace_back();
      group.flags.push_back(std::move(flag));
    }
    if (!group.flags.empty()) groups_.push_back(std::move(group));
  }
}

Flag TaskFlags::choice_flag() {
  return {"--task", &chosen_, "What the model is trained for [the model's own task]", {}, task_names()};
}

Flag TaskFlags::multi_label_flag() {
  return {"--multi-label", &is_multi_label_,
          "An image may have any number of labels; the same as --task multi-label"};
}

std::optional<std::string> TaskFlags::chosen() const {
  constexpr const char* kMultiLabel = "multi-label";
  if (!is_multi_label_) return chosen_.empty() ? std::nullopt : std::optional(chosen_);
  if (chosen_.empty() || chosen_ == kMultiLabel) return kMultiLabel;
  throw UsageError(
      fmt::format("--multi-label contradicts the task {}, of --task or of the run that is resumed", chosen_));
}

std::string TaskFlags::name_for_data(const std::string& path) const {
  if (std::optional<std::string> name = chosen()) return std::move(*name);
  return task_that_reads(path).value_or(Model().task);
}

std::vector<Flag> TaskFlags::flags_of(Task& task) const {
  std::vector<Flag> flags = task.model_flags();
  if (kinds_ == Kinds::model_and_training)
    std::ranges::move(task.training_flags(), std::back_inserter(flags));
  return flags;
}

void TaskFlags::apply(Task& task, const std::string& name) const {
  const std::vector<Flag> own = flags_of(task);
  for (const FlagGroup& group : groups_) {
    for (const Flag& flag : group.flags) {
      if (*flag.origin == Flag::Origin::nowhere) continue;
      train::apply_settings(train::settings_of({&flag, 1}), own);
      if (std::ranges::count(own, key_of(flag), key_of) > 0) continue;
      // A recipe may be borrowed for another task.
      if (*flag.origin == Flag::Origin::command_line)
        throw UsageError(fmt::format("--{} is not a flag of this run's task, {}", key_of(flag), name));
      if (*flag.origin == Flag::Origin::config)
        console::info("Note: the config's {} is ignored, as the task is {}", key_of(flag), name);
    }
  }
}

std::unique_ptr<Task> TaskFlags::make(const std::string& name) const {
  std::unique_ptr<Task> task = make_task(name);
  apply(*task, name);
  return task;
}

std::vector<FlagGroup> joined(std::vector<FlagGroup> groups, const std::vector<FlagGroup>& more) {
  groups.insert(groups.end(), more.begin(), more.end());
  return groups;
}

}  // namespace kiln::cli
