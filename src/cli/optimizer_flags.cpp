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

// Calls assign(name, value) for each of "name=value,name=value". Spaces may stand around any part.
void for_assignments(std::string text, const std::function<void(const std::string&, double)>& assign) {
  std::erase(text, ' ');
  for (size_t begin = 0; begin <= text.size();) {
    const std::string item = text.substr(begin, text.find(',', begin) - begin);
    const size_t equals = item.find('=');
    const char* end = item.data() + item.size();
    double value = 0;
    const auto parsed =
        std::from_chars(equals == std::string::npos ? end : item.data() + equals + 1, end, value);
    require(parsed.ec == std::errc() && parsed.ptr == end, "'{}' is not of the form name=number", item);
    assign(item.substr(0, equals), value);
    begin += item.size() + 1;
  }
}

// The settings follow the last colon, since a regular expression may hold one.
ParameterGroup parse_group(const std::string& text) {
  const size_t colon = text.rfind(':');
  require(colon != std::string::npos, "'{}' is not of the form REGEX:lr-factor=X,weight-decay=Y", text);
  ParameterGroup group{.pattern = text.substr(0, colon)};
  for_assignments(text.substr(colon + 1), [&](const std::string& name, double value) {
    const bool is_factor = name == "lr-factor" || name == "lr_factor";
    require(is_factor || name == "weight-decay" || name == "weight_decay",
            "a group has no setting '{}'; it has lr-factor, weight-decay", name);
    require(value >= 0 && value <= 1e30, "{} is {}, which is not between 0 and 1e+30", name, value);
    (is_factor ? group.lr_factor : group.weight_decay) = static_cast<float>(value);
  });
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
         "Added to the gradient, times the weight; adamw, lamb and lion decouple it [the optimizer's own]",
         kFloat},
        {"--decay-on",
         &decayed_,
         "Convolutions alone, dense layers too, or batch norm and biases too",
         {},
         {"all", "filters", "weights"}},
        {"--param-group", &groups_,
         "REGEX:lr-factor=X,weight-decay=Y, for the tensors that match; repeatable"},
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
      for_assignments(text, [&](const std::string& name, double value) { rule.set(name, value); });
    });
  }
  // Through text, to record 0.9 and not its nearest float.
  if (!momentum_ && rule.has("momentum")) momentum_ = std::stod(fmt::format("{}", rule.get("momentum")));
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
  given_.warn_unless(options.rule.code().slots > 0, {"bf16-moments"},
                     fmt::format("with --opt {}, which has no state", options.rule.name()));
}

UpdateOptions OptimizerFlags::resolve() {
  UpdateOptions options = options_;
  options.rule = resolve_rule();
  if (!weight_decay_) weight_decay_ = options.rule.defaults().weight_decay;
  if (!max_norm_) max_norm_ = options.rule.defaults().max_norm;
  options.weight_decay = static_cast<float>(*weight_decay_);
  options.max_norm = static_cast<float>(*max_norm_);
  options.decayed = kDecayed.at(decayed_);
  for (const std::string& text : groups_)
    blaming("--param-group", [&] { options.groups.push_back(parse_group(text)); });
  options.average_statistics = !live_statistics_;
  options.moment_dtype = bf16_moments_ ? DType::bf16 : DType::fp32;
  warn_of_idle_flags(options);
  return options;
}

}  // namespace kiln::cli
