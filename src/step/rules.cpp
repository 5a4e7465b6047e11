#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "base/check.h"
#include "kernels/built_in_rules.h"
#include "kernels/rule.h"
#include "kiln/update_rule.h"

namespace kiln {
namespace {

template <class Rule>
UpdateRule built_in(std::string name, const Rule& rule, const std::vector<Hyperparameter<Rule>>& named,
                    const RuleDefaults& defaults) {
  static kernels::RuleCode code = kernels::rule_code<Rule>(kernels::cpu_rule<Rule>(), {});
#ifdef KILN_CUDA
  code.cuda = kernels::cuda_rule<Rule>();
#endif
  return {std::move(name), rule, named, code, defaults};
}

template <class Rule>
Hyperparameter<Rule> momentum() {
  return {"momentum", &Rule::momentum, 0, 1};
}

// At 1, an average would never leave 0.
template <class Rule>
Hyperparameter<Rule> smoothing(const char* name, float Rule::*member) {
  return {name, member, 0, 0.9999999F};
}

// At 0, an element that has had no gradient would become 0 / 0.
template <class Rule>
Hyperparameter<Rule> eps() {
  return {"eps", &Rule::eps, 1e-30F, 1e6F};
}

template <class Rule>
std::vector<Hyperparameter<Rule>> betas_and_eps() {
  return {smoothing("beta1", &Rule::beta1), smoothing("beta2", &Rule::beta2), eps<Rule>()};
}

template <class Rule>
std::vector<Hyperparameter<Rule>> alpha_eps_and_momentum() {
  return {smoothing("alpha", &Rule::alpha), eps<Rule>(), momentum<Rule>()};
}

template <class Rule>
std::vector<Hyperparameter<Rule>> betas_eps_and(const std::vector<Hyperparameter<Rule>>& more) {
  std::vector<Hyperparameter<Rule>> all = betas_and_eps<Rule>();
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

// Hyperparameters, the scaling of --lr-base and LAMB's clip are as timm's create_optimizer_v2 has them.
std::vector<UpdateRule>& rules() {
  static std::vector<UpdateRule> all{
      built_in("nesterov", Sgd{}, {momentum<Sgd>()}, {.lr_base = 0.1, .weight_decay = 1e-4}),
      built_in("momentum", Sgd{.nesterov = false}, {momentum<Sgd>()}, {.lr_base = 0.1, .weight_decay = 1e-4}),
      built_in("gd", GradientDescent{}, {}, {.lr_base = 1, .weight_decay = 1e-4}),
      built_in("adam", Adam{}, betas_and_eps<Adam>(),
               {.lr = 1e-3, .scales_by_root = true, .weight_decay = 0}),
      built_in("adamw", Adam{.decoupled = true}, betas_and_eps<Adam>(),
               {.lr = 1e-3, .scales_by_root = true, .weight_decay = 0.01}),
      built_in("rmsprop", RmsProp{.alpha = 0.9F, .momentum = 0.9F}, alpha_eps_and_momentum<RmsProp>(),
               {.lr = 3e-4, .weight_decay = 0}),
      built_in("rmsproptf", RmsPropTf{.momentum = 0.9F}, alpha_eps_and_momentum<RmsPropTf>(),
               {.lr = 1e-3, .weight_decay = 0}),
      built_in("adadelta", Adadelta{}, {smoothing("rho", &Adadelta::rho), eps<Adadelta>()},
               {.lr = 1, .scales_by_root = true, .weight_decay = 0}),
      built_in("lion", Lion{}, {smoothing("beta1", &Lion::beta1), smoothing("beta2", &Lion::beta2)},
               {.lr = 3e-4, .weight_decay = 0.1}),
      built_in("lars", Lars{}, {momentum<Lars>(), {"trust_coeff", &Lars::trust_coeff, 0, 1e6F}, eps<Lars>()},
               {.lr_base = 2, .weight_decay = 1e-4}),
      built_in("lamb", Lamb{}, betas_and_eps<Lamb>(),
               {.lr = 5e-3, .scales_by_root = true, .weight_decay = 0.01, .max_norm = 1}),
      built_in("cadamw", CautiousAdamW{}, betas_and_eps<CautiousAdamW>(),
               {.lr = 1e-3, .scales_by_root = true, .weight_decay = 0.01}),
      built_in("adopt", Adopt{}, betas_eps_and<Adopt>({{"clip_exp", &Adopt::clip_exp, 0.01F, 10}}),
               {.lr = 1e-3, .scales_by_root = true, .weight_decay = 0}),
      built_in("ademamix", AdEMAMix{},
               betas_eps_and<AdEMAMix>({{"beta3", &AdEMAMix::beta3, 0.01F, 0.9999999F},
                                        {"alpha", &AdEMAMix::alpha, 0, 1e6F},
                                        {"warmup", &AdEMAMix::warmup, 0, 1e9F}}),
               {.lr = 1e-3, .scales_by_root = true, .weight_decay = 0.01}),
      built_in("schedulefree", ScheduleFree{},
               {{"beta1", &ScheduleFree::beta1, 0.01F, 1},
                smoothing("beta2", &ScheduleFree::beta2),
                eps<ScheduleFree>()},
               {.lr = 2.5e-3, .scales_by_root = true, .weight_decay = 0.01, .schedule = "constant"}),
      built_in(
          "prodigy", Prodigy{},
          betas_eps_and<Prodigy>({{"d0", &Prodigy::d0, 1e-12F, 1e6F}, {"d_coef", &Prodigy::d_coef, 0, 1e6F}}),
          {.lr = 1, .scales_by_root = true, .weight_decay = 0.01}),
      built_in("muon", Muon{},
               {smoothing("momentum", &Muon::momentum),
                {"nesterov", &Muon::nesterov, 0, 1},
                {"rounds", &Muon::rounds, 1, 20},
                eps<Muon>()},
               {.lr = 5e-3,
                .scales_by_root = true,
                .weight_decay = 0.01,
                .fallback_hyperparameters = {{"beta2", 0.95}, {"eps", 1e-7}}}),
      built_in("normed-muon", NormedMuon{},
               {smoothing("momentum", &NormedMuon::momentum),
                {"rounds", &NormedMuon::rounds, 1, 20},
                eps<NormedMuon>()},
               {.lr = 0.1,
                .scales_by_root = true,
                .weight_decay = 1e-4,
                .fallback = "nesterov",
                .fallback_hyperparameters = {{"momentum", 0.85}}}),
      built_in("soap", Soap{},
               betas_eps_and<Soap>({{"refresh_every", &Soap::refresh_every, 1, 1e6F},
                                    {"max_side", &Soap::max_side, 0, 16384}}),
               {.lr = 3e-3,
                .scales_by_root = true,
                .weight_decay = 0.01,
                .fallback_hyperparameters = {{"beta1", 0.95}, {"beta2", 0.95}}})};
  return all;
}

// The rules of recent papers are the ones that researchers write for themselves, so theirs may take the name.
std::set<std::string>& replaceable() {
  static std::set<std::string> names{"cadamw",  "adopt", "ademamix",    "schedulefree",
                                     "prodigy", "muon",  "normed-muon", "soap"};
  return names;
}

// timm's name for one rule, and a short name for another.
constexpr std::pair<std::string_view, std::string_view> kAliases[] = {{"sgd", "nesterov"},
                                                                      {"rms", "rmsprop"}};

}  // namespace

std::vector<std::string> UpdateRule::hyperparameters() const {
  std::vector<std::string> names(fields_.size());
  std::ranges::transform(fields_, names.begin(), &Field::name);
  for (const std::string& name : fallback_ ? fallback_->hyperparameters() : std::vector<std::string>()) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

bool UpdateRule::has(std::string_view hyperparameter) const {
  return std::ranges::count(hyperparameters(), hyperparameter) > 0;
}

const UpdateRule::Field* UpdateRule::field(std::string_view hyperparameter) const {
  const std::vector<std::string> names = hyperparameters();
  require(has(hyperparameter), "{} has no hyperparameter '{}'; it has {}", name_, hyperparameter,
          names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
  const auto found = std::ranges::find(fields_, hyperparameter, &Field::name);
  return found != fields_.end() ? &*found : nullptr;
}

float UpdateRule::get(std::string_view hyperparameter) const {
  const Field* named = field(hyperparameter);
  if (named == nullptr) return fallback_->get(hyperparameter);
  float value = 0;
  std::memcpy(&value, functor_.data() + named->offset, sizeof value);
  return value;
}

UpdateRule& UpdateRule::set(std::string_view hyperparameter, double value) {
  if (const Field* named = field(hyperparameter)) {
    const auto stored = static_cast<float>(value);
    require(stored >= named->min && stored <= named->max, "{} of {} is {}, which is not between {} and {}",
            named->name, name_, value, named->min, named->max);
    std::memcpy(functor_.data() + named->offset, &stored, sizeof stored);
  }
  if (fallback_ && fallback_->has(hyperparameter))
    fallback_ = std::make_shared<UpdateRule>(UpdateRule(*fallback_).set(hyperparameter, value));
  return *this;
}

std::string UpdateRule::description() const {
  std::string text;
  for (const Field& named : fields_)
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", named.name, get(named.name));
  return text.empty() ? name_ : fmt::format("{} ({})", name_, text);
}

void register_rule(UpdateRule rule) {
  const std::string& name = rule.name();
  require(
      !name.empty() && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos,
      "a rule's name is made of lower-case letters, digits, '_' and '-', and '{}' is not", name);
  const auto namesake = std::ranges::find(rules(), name, &UpdateRule::name);
  require((namesake == rules().end() && std::ranges::count(rule_aliases(), name) == 0) ||
              replaceable().contains(name),
          "there is already a rule named '{}'", name);
  const std::vector<std::string> named = rule.hyperparameters();
  for (const std::string& one : named)
    require(std::ranges::count(named, one) == 1, "{} has two hyperparameters named '{}'", name, one);
  require(!rule.code().is_on_matrices() || !find_rule(rule.defaults().fallback).code().is_on_matrices(),
          "the fallback of {} must take any tensor, and {} is a matrix rule", name, rule.defaults().fallback);
  if (replaceable().erase(name) > 0) {
    *namesake = std::move(rule);
  } else {
    rules().push_back(std::move(rule));
  }
}

std::vector<std::string> rule_names() {
  std::vector<std::string> names(rules().size());
  std::ranges::transform(rules(), names.begin(), &UpdateRule::name);
  return names;
}

std::vector<std::string> rule_aliases() {
  std::vector<std::string> names;
  for (const auto& [alias, own_name] : kAliases) names.emplace_back(alias);
  return names;
}

UpdateRule find_rule(std::string_view name) {
  for (const auto& [alias, own_name] : kAliases) {
    if (name == alias) name = own_name;
  }
  const auto found = std::ranges::find(rules(), name, &UpdateRule::name);
  require(found != rules().end(), "unknown optimizer '{}'; the optimizers are {}", name,
          fmt::join(rule_names(), ", "));
  UpdateRule rule = *found;
  if (!rule.code().is_on_matrices()) return rule;
  UpdateRule fallback = find_rule(rule.defaults().fallback);
  for (const auto& [hyperparameter, value] : rule.defaults().fallback_hyperparameters)
    fallback.set(hyperparameter, value);
  rule.fallback_ = std::make_shared<UpdateRule>(std::move(fallback));
  return rule;
}

}  // namespace kiln
