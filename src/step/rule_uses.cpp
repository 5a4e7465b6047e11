#include "step/rule_uses.h"

#include <utility>

namespace kiln {
namespace {

kernels::TensorSettings usual_settings(const Parameter& parameter, const UpdateOptions& options) {
  if (parameter.role == Role::statistic) return {.rate = options.bn_momentum};
  const Decayed needed = parameter.role == Role::affine ? Decayed::all
                         : parameter.shape.size() < 4   ? Decayed::weights
                                                        : Decayed::filters;
  return {.rate = 1, .weight_decay = options.decayed >= needed ? options.weight_decay : 0};
}

// What one tensor is given.
struct RuleChoice {
  RuleUse::Member member;
  UpdateRule rule;
  size_t schedule = 0;

  void join(const ParameterGroup& group, const UpdateOptions& options) {
    kernels::TensorSettings& settings = member.settings;
    settings = {group.lr_factor.value_or(settings.rate), group.weight_decay.value_or(settings.weight_decay)};
    if (!group.rule.empty()) rule = find_rule(group.rule);
    if (!group.rule.empty() && rule.name() == options.rule.name()) rule = options.rule;
    for (const auto& [name, value] : group.hyperparameters) rule.set(name, value);
    if (!group.schedule_epochs) return;
    const std::vector<double> lengths = options.short_schedules();
    schedule = 1 + (std::ranges::find(lengths, *group.schedule_epochs) - lengths.begin());
  }

  void fall_back_unless_it_fits() {
    if (!rule.code().is_on_matrices() || rule.code().matrices.fits(erase(rule), member.shape)) return;
    require(rule.fallback() != nullptr, "{} does not fit {}, and has no fallback", rule.name(), member.name);
    rule = UpdateRule(*rule.fallback());
  }

  bool is_for(const RuleUse& use) const {
    return use.rule.name() == rule.name() && use.schedule == schedule &&
           std::ranges::equal(use.rule.functor(), rule.functor());
  }
};

void apply_group(const ParameterGroup& group, const ParameterLayout& layout, const UpdateOptions& options,
                 std::vector<RuleChoice>& choices) {
  const NameFilter matches = names_matching(group.pattern, layout, "--param-group");
  bool any = false;
  for (RuleChoice& choice : choices) {
    if (choice.member.role == Role::statistic || !matches(choice.member.name)) continue;
    try {
      choice.join(group, options);
    } catch (const Error& error) {
      fail("--param-group '{}': {}", group.pattern, error.what());
    }
    any = true;
  }
  require(any, "--param-group '{}' matches only running statistics, which no optimizer trains",
          group.pattern);
}

}  // namespace

kernels::ErasedRule erase(const UpdateRule& rule) {
  kernels::ErasedRule erased{.code = &rule.code()};
  std::ranges::copy(rule.functor(), erased.functor);
  return erased;
}

std::vector<double> UpdateOptions::short_schedules() const {
  std::vector<double> lengths;
  for (const ParameterGroup& group : groups) {
    if (group.schedule_epochs && std::ranges::count(lengths, *group.schedule_epochs) == 0)
      lengths.push_back(*group.schedule_epochs);
  }
  require(lengths.size() <= kMaxShortSchedules, "--param-group takes at most {} values of sched-epochs",
          kMaxShortSchedules);
  return lengths;
}

TensorShape RuleUse::Member::as_matrix() const {
  const int64_t rows = shape.empty() ? 1 : shape[0];
  return {static_cast<int32_t>(rows), static_cast<int32_t>(count() / rows),
          static_cast<int32_t>(shape.size())};
}

std::vector<RuleUse::Member> RuleUse::trained() const {
  std::vector<Member> found;
  std::ranges::copy_if(members, std::back_inserter(found), [](const Member& member) {
    return member.role != Role::statistic && member.settings.rate != 0;
  });
  return found;
}

std::vector<RuleUse> assign_rules(const ParameterLayout& layout, const UpdateOptions& options,
                                  const NameFilter& is_trained) {
  std::vector<RuleChoice> choices;
  for (const Parameter& parameter : layout.parameters())
    choices.push_back({{parameter, usual_settings(parameter, options)}, options.rule});
  for (const ParameterGroup& group : options.groups) apply_group(group, layout, options, choices);

  std::vector<RuleUse> uses;
  std::vector<RuleUse::Member> statistics;
  for (RuleChoice& choice : choices) {
    const auto scale = options.lr_scales.find(choice.member.name);
    if (scale != options.lr_scales.end()) choice.member.settings.rate *= scale->second;
    if (!is_trained(choice.member.name)) choice.member.settings.rate = 0;
    if (choice.member.role == Role::statistic) {
      statistics.push_back(choice.member);
      continue;
    }
    choice.fall_back_unless_it_fits();
    auto use = std::ranges::find_if(uses, [&](const RuleUse& known) { return choice.is_for(known); });
    if (use == uses.end())
      use = uses.insert(use, {choice.rule, choice.schedule, std::exchange(statistics, {})});
    use->members.push_back(choice.member);
  }
  return uses;
}

}  // namespace kiln
