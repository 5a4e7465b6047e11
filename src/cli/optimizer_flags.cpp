#include "cli/optimizer_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/check.h"

namespace kiln::cli {
namespace {

constexpr Range kFraction{0, 1};
constexpr Range kFloat{0, 1e30};

const std::map<std::string, Decayed> kDecayed{
    {"filters", Decayed::filters}, {"weights", Decayed::weights}, {"all", Decayed::all}};

// A flag that stands for one of --opt-kwargs.
struct ShortForm {
  std::string key;
  std::string hyperparameter;
  double value;
};

using Assignments = std::vector<std::pair<std::string, std::string>>;

// Of "name=value,name=value". Spaces may stand around any part.
Assignments split_assignments(std::string text) {
  std::erase(text, ' ');
  Assignments all;
  for (size_t begin = 0; begin <= text.size();) {
    const std::string item = text.substr(begin, text.find(',', begin) - begin);
    const size_t equals = item.find('=');
    require(equals != std::string::npos, "'{}' is not of the form name=number", item);
    all.emplace_back(item.substr(0, equals), item.substr(equals + 1));
    begin += item.size() + 1;
  }
  return all;
}

// Switches are 0 and 1, or as timm's users write them.
double assigned_number(const std::string& name, const std::string& text) {
  if (text == "True" || text == "true") return 1;
  if (text == "False" || text == "false") return 0;
  const char* end = text.data() + text.size();
  double value = 0;
  const auto parsed = std::from_chars(text.data(), end, value);
  require(parsed.ec == std::errc() && parsed.ptr == end, "'{}={}' is not of the form name=number", name,
          text);
  return value;
}

void add_setting(ParameterGroup& group, const std::string& name, const std::string& text) {
  if (name == "opt") {
    group.rule = find_rule(text).name();
    return;
  }
  const double value = assigned_number(name, text);
  std::string key = name;
  std::ranges::replace(key, '_', '-');
  if (key != "lr-factor" && key != "weight-decay" && key != "sched-epochs")
    return group.hyperparameters.push_back({name, value});
  require(value >= 0 && value <= 1e30, "{} is {}, which is not between 0 and 1e+30", name, value);
  if (key == "sched-epochs") {
    group.schedule_epochs = value;
  } else {
    (key == "lr-factor" ? group.lr_factor : group.weight_decay) = static_cast<float>(value);
  }
}

// The settings follow the last colon, since a regular expression may hold one. `rules` are those that its
// tensors may have so far.
ParameterGroup parse_group(const std::string& text, std::vector<UpdateRule>& rules) {
  const size_t colon = text.rfind(':');
  require(colon != std::string::npos, "'{}' is not of the form REGEX:lr-factor=X,weight-decay=Y", text);
  ParameterGroup group{.pattern = text.substr(0, colon)};
  for (const auto& [name, value] : split_assignments(text.substr(colon + 1))) add_setting(group, name, value);
  if (!group.rule.empty()) rules.push_back(find_rule(group.rule));
  for (const auto& assigned : group.hyperparameters) {
    require(std::ranges::any_of(rules, [&](const UpdateRule& rule) { return rule.has(assigned.first); }),
            "a group has no setting '{}'; it has lr-factor, weight-decay, sched-epochs, opt and its "
            "optimizer's hyperparameters",
            assigned.first);
  }
  return group;
}

void blaming(std::string_view flag, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    throw UsageError(fmt::format("{}: {}", flag, error.what()));
  }
}

}  // namespace

FlagGroup OptimizerFlags::group() {
  std::vector<std::string> rules = rule_names();
  std::ranges::copy(rule_aliases(), std::back_inserter(rules));
  return given_.watched(
      {"Optimizer",
       {{"--opt", &rule_, "As in timm, sgd is nesterov; gd has no momentum", {}, rules},
        {"--momentum", &momentum_, "Of the optimizer [0.9]", kFraction},
        {"--opt-eps", &eps_, "The optimizer's eps [its own]", kNotNegative},
        {"--opt-betas", &betas_, "Its beta1 and beta2 [its own]", kFraction},
        {"--opt-kwargs", &assignments_, "Any of its hyperparameters, as name=value"},
        {"--weight-decay", &weight_decay_,
         "Added to the gradient, times the weight, or decoupled as in adamw [the optimizer's own]", kFloat},
        {"--decay-on",
         &decayed_,
         "Convolutions alone, dense layers too, or batch norm and biases too",
         {},
         {"all", "filters", "weights"}},
        {"--param-group", &groups_,
         "REGEX:lr-factor=X,weight-decay=Y,opt=NAME,... for the tensors that match; repeatable"},
        {"--clip-grad", &max_norm_, "Largest norm of the gradient; 0 is off [1 for lamb, else 0]", kFloat},
        {"--bf16-moments", &bf16_moments_, "Keep the optimizer's state in bf16, rounded stochastically"},
        {"--half-gradients", &options_.half_gradients,
         "Keep weight gradients in 16 bits from backward to the update"},
        {"--model-ema-decay", &options_.average_decay, "Keep and validate an EMA of the weights; 0 is off",
         kFraction},
        {"--model-ema-steps",
         &options_.average_interval,
         "Move the EMA once in this many updates, by their decay together",
         {1, 1'000'000}},
        {"--model-ema-live-bn", &live_statistics_,
         "Give the EMA the live running statistics, not their average"},
        {"--bn-momentum", &options_.bn_momentum, "The batch's share in the running statistics", kFraction}}});
}

UpdateRule OptimizerFlags::resolve_rule() {
  UpdateRule rule = find_rule(rule_);
  if (!betas_.empty() && betas_.size() != 2)
    throw UsageError("--opt-betas takes two numbers, beta1 and beta2");
  std::vector<ShortForm> short_forms;
  if (momentum_) short_forms.push_back({"momentum", "momentum", *momentum_});
  if (eps_) short_forms.push_back({"opt-eps", "eps", *eps_});
  for (size_t i = 0; i < betas_.size(); ++i)
    short_forms.push_back({"opt-betas", fmt::format("beta{}", i + 1), betas_[i]});
  for (const ShortForm& form : short_forms) {
    const bool applies = rule.has(form.hyperparameter);
    given_.warn_unless(applies, {form.key},
                       fmt::format("with --opt {}, which has no {}", rule.name(), form.hyperparameter));
    if (applies) blaming("--" + form.key, [&] { rule.set(form.hyperparameter, form.value); });
  }
  for (const std::string& text : assignments_) {
    blaming("--opt-kwargs", [&] {
      for (const auto& [name, value] : split_assignments(text)) rule.set(name, assigned_number(name, value));
    });
  }
  // Recorded through text, as 0.9 and not its nearest float. But not where a fallback has a momentum of its
  // own, which a resumed run would then replace.
  const bool is_shared = rule.fallback() != nullptr && rule.fallback()->has("momentum");
  if (!momentum_ && rule.has("momentum") && !is_shared)
    momentum_ = std::stod(fmt::format("{}", rule.get("momentum")));
  return rule;
}

void OptimizerFlags::keep_hyperparameters_of(const train::Settings& stored) {
  if (assignments_.empty()) return;
  std::vector<std::string> earlier;
  const Flag flag{"--opt-kwargs", &earlier};
  train::apply_settings(stored, {&flag, 1});
  std::erase_if(earlier, [&](const std::string& text) { return std::ranges::count(assignments_, text) > 0; });
  assignments_.insert(assignments_.begin(), earlier.begin(), earlier.end());
}

void OptimizerFlags::warn_of_idle_flags(const UpdateOptions& options) const {
  given_.warn_unless(options.weight_decay > 0, {"decay-on"}, "with --weight-decay 0");
  given_.warn_unless(options.average_decay > 0, {"model-ema-steps", "model-ema-live-bn"},
                     "without --model-ema-decay");
  given_.warn_unless(
      options.rule.code().slots > 0 || options.rule.fallback() != nullptr || !options.groups.empty(),
      {"bf16-moments"}, fmt::format("with --opt {}, which has no state", options.rule.name()));
}

UpdateOptions OptimizerFlags::resolve() {
  UpdateOptions options = options_;
  options.rule = resolve_rule();
  if (!weight_decay_) weight_decay_ = options.rule.defaults().weight_decay;
  if (!max_norm_) max_norm_ = options.rule.defaults().max_norm;
  options.weight_decay = static_cast<float>(*weight_decay_);
  options.max_norm = static_cast<float>(*max_norm_);
  options.decayed = kDecayed.at(decayed_);
  std::vector rules{options.rule};
  for (const std::string& text : groups_)
    blaming("--param-group", [&] { options.groups.push_back(parse_group(text, rules)); });
  options.average_statistics = !live_statistics_;
  options.moment_dtype = bf16_moments_ ? DType::bf16 : DType::fp32;
  warn_of_idle_flags(options);
  return options;
}

}  // namespace kiln::cli
