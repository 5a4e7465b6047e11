#include "cli/optimizer_flags.h"

#include <algorithm>
#include <charconv>

#include "base/log.h"

namespace kiln::cli {
namespace {

constexpr Range kFraction{0, 1};
constexpr Range kNotNegative{.min = 0};

const std::map<std::string, Decayed> kDecayed{
    {"filters", Decayed::filters}, {"weights", Decayed::weights}, {"all", Decayed::all}};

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

// A recipe may set these for its own rule while the command line picks another, so they only warn.
void set_if_known(UpdateRule& rule, std::string_view flag, std::string_view name,
                  std::optional<double> value) {
  if (!value) return;
  if (rule.has(name)) return blaming(flag, [&] { rule.set(name, *value); });
  log::info("Note: {} is ignored, as --opt {} has no {}", flag, rule.name(), name);
}

}  // namespace

FlagGroup OptimizerFlags::group() {
  std::vector<std::string> rules = rule_names();
  std::ranges::copy(rule_aliases(), std::back_inserter(rules));
  return {
      "Optimizer",
      {{"--opt", &rule_, "As in timm, sgd is nesterov; gd has no momentum", {}, rules},
       {"--momentum", &momentum_, "Of the optimizer [its own; 0.9 for nesterov and momentum]", kFraction},
       {"--opt-eps", &eps_, "The optimizer's eps [its own]", kNotNegative},
       {"--opt-betas", &betas_, "Its beta1 and beta2 [its own]", kFraction},
       {"--opt-kwargs", &assignments_, "Any of its hyperparameters, as name=value"},
       {"--weight-decay", &options_.weight_decay,
        "Added to the gradient, times the weight; adamw, lamb and lion decouple it", kNotNegative},
       {"--decay-on",
        &decayed_,
        "Convolutions alone, dense layers too, or batch norm and biases too",
        {},
        {"all", "filters", "weights"}},
       {"--param-group", &groups_,
        "REGEX:lr-factor=X,weight-decay=Y, for the tensors that match; repeatable"},
       {"--clip-grad", &options_.max_norm, "Largest norm of the gradient; 0 is off", kNotNegative},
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
       {"--bn-momentum", &options_.bn_momentum, "The batch's share in the running statistics", kFraction}}};
}

UpdateRule OptimizerFlags::resolve_rule() {
  UpdateRule rule = find_rule(rule_);
  set_if_known(rule, "--momentum", "momentum", momentum_);
  set_if_known(rule, "--opt-eps", "eps", eps_);
  if (!betas_.empty()) {
    if (betas_.size() != 2) throw UsageError("--opt-betas takes two numbers, beta1 and beta2");
    set_if_known(rule, "--opt-betas", "beta1", betas_[0]);
    set_if_known(rule, "--opt-betas", "beta2", betas_[1]);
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

UpdateOptions OptimizerFlags::resolve() {
  UpdateOptions options = options_;
  options.rule = resolve_rule();
  options.decayed = kDecayed.at(decayed_);
  for (const std::string& text : groups_)
    blaming("--param-group", [&] { options.groups.push_back(parse_group(text)); });
  options.average_statistics = !live_statistics_;
  options.moment_dtype = bf16_moments_ ? DType::bf16 : DType::fp32;
  if (options.average_interval > 1 && options.average_decay == 0)
    log::info("Note: --model-ema-steps is ignored, as there is no --model-ema-decay");
  return options;
}

}  // namespace kiln::cli
