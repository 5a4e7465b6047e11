// Optimizer rules by name: those that kiln ships, and those registered through kiln/custom_rule.h.
#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

namespace kernels {
struct RuleCode;
}

/// Names a float of a rule, so that `--opt-kwargs name=value` can set it. The range includes its ends.
template <class Rule>
struct Hyperparameter {
  std::string name;
  float Rule::*member;
  float min = std::numeric_limits<float>::lowest();
  float max = std::numeric_limits<float>::max();
};

/// What a rule trains with where no flag says otherwise. As they stand, these suit SGD with momentum.
struct RuleDefaults {
  std::optional<double> lr = {};  ///< The peak rate at any batch size,
  double lr_base = 0.1;           ///< or else `--lr-base`, which follows the global batch.
  bool scales_by_root = false;    ///< Whether `--lr-base` follows the batch's square root.
  double weight_decay = 1e-4;
  double max_norm = 0;              ///< Of the gradient; 0 for no clipping.
  std::string schedule = "cosine";  ///< As `--sched`.
  /// Of a matrix rule: the rule for the tensors that it does not fit, and that one's hyperparameters.
  std::string fallback = "adamw";
  std::map<std::string, double> fallback_hyperparameters = {};
};

/// A rule of any type, with the values of its hyperparameters.
class UpdateRule {
 public:
  /// `code` must outlive the copies of this; register_rule sees to that.
  template <class Rule>
  UpdateRule(std::string name, const Rule& rule, const std::vector<Hyperparameter<Rule>>& hyperparameters,
             const kernels::RuleCode& code, const RuleDefaults& defaults = {})
      : name_(std::move(name)), code_(&code), defaults_(defaults) {
    const auto* first = reinterpret_cast<const std::byte*>(&rule);
    functor_.assign(first, first + sizeof rule);
    for (const Hyperparameter<Rule>& named : hyperparameters) {
      const auto* member = reinterpret_cast<const std::byte*>(&(rule.*named.member));
      fields_.push_back({named.name, member - first, named.min, named.max});
    }
  }

  const std::string& name() const { return name_; }
  const RuleDefaults& defaults() const { return defaults_; }

  /// A matrix rule's include those of its fallback. Setting one that both have sets both.
  std::vector<std::string> hyperparameters() const;
  bool has(std::string_view hyperparameter) const;
  /// These throw for an unknown name, and list the valid ones. `set` also checks the range.
  float get(std::string_view hyperparameter) const;
  UpdateRule& set(std::string_view hyperparameter, double value);

  /// Such as "adam (beta1=0.9, beta2=0.999, eps=1e-08)".
  std::string description() const;

  /// Null unless this is a matrix rule that `find_rule` returned.
  const UpdateRule* fallback() const { return fallback_.get(); }

  const kernels::RuleCode& code() const { return *code_; }
  std::span<const std::byte> functor() const { return functor_; }

 private:
  struct Field {
    std::string name;
    std::ptrdiff_t offset;
    float min;
    float max;
  };

  friend UpdateRule find_rule(std::string_view name);

  /// Null if only the fallback has it. Throws if neither has.
  const Field* field(std::string_view hyperparameter) const;

  std::string name_;
  const kernels::RuleCode* code_;
  RuleDefaults defaults_;
  std::vector<std::byte> functor_;
  std::vector<Field> fields_;
  std::shared_ptr<const UpdateRule> fallback_;
};

/// Throws if the name is taken, or is not made of lower-case letters, digits, '_' and '-'. It may be that of
/// a rule in kiln/rules/, which it then replaces.
void register_rule(UpdateRule rule);

/// Each rule once, kiln's own first.
std::vector<std::string> rule_names();
/// The other names that `find_rule` takes.
std::vector<std::string> rule_aliases();

/// The rule with its default hyperparameters. Throws for an unknown name, and lists the known ones.
UpdateRule find_rule(std::string_view name);

}  // namespace kiln
