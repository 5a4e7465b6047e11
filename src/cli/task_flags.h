#pragma once

#include <deque>
#include <memory>

#include "cli/command.h"
#include "kiln/task.h"
#include "train/settings.h"

namespace kiln::cli {

/// The flags of every registered task. Which task a command is about is known only after parsing, from the
/// model or a checkpoint. The groups point into this object.
class TaskFlags {
 public:
  enum class Kinds { model, model_and_training };

  explicit TaskFlags(Kinds kinds);

  /// One for each task that has flags.
  const std::vector<FlagGroup>& groups() const { return groups_; }
  /// --task.
  Flag choice_flag();
  /// --multi-label, which is short for one of its values.
  Flag multi_label_flag();

  /// That of --task, or else the model's own.
  std::string name_for(const Model& model) const { return chosen().value_or(model.task); }
  /// That of --task, or else the one whose data is at `path`.
  std::string name_for_data(const std::string& path) const;
  /// Gives `task` the flags that the user set. Throws UsageError for a typed one that it does not have.
  void apply(Task& task, const std::string& name) const;
  /// A task that has had its flags, and has yet to be configured.
  std::unique_ptr<Task> make(const std::string& name) const;

  std::vector<Flag> flags_of(Task& task) const;

 private:
  std::optional<std::string> chosen() const;

  Kinds kinds_;
  std::string chosen_;
  bool is_multi_label_ = false;
  std::vector<std::unique_ptr<Task>> parsed_into_;
  std::deque<Flag::Origin> origins_;
  std::vector<FlagGroup> groups_;
};

/// `groups` and then `more`.
std::vector<FlagGroup> joined(std::vector<FlagGroup> groups, const std::vector<FlagGroup>& more);

}  // namespace kiln::cli
