#include "train/fine_tuning.h"

#include <algorithm>
#include <cmath>
#include <regex>
#include <set>

#include "train/flat_tensors.h"
#include "train/stored_model.h"

namespace kiln::train {
namespace {

std::string regex_starting_with(std::string_view text) {
  std::string pattern = "^";
  for (const char c : text) {
    if (std::string_view(R"(^$\.*+?()[]{}|)").find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

double filter_size_in(const io::TensorFile& file) {
  double squares = 0;
  double count = 0;
  for (const auto& [name, tensor] : file.tensors) {
    if (tensor.shape.size() != 4 || name.starts_with("optimizer.")) continue;
    for (const double value : tensor.values) squares += value * value;
    count += static_cast<double>(tensor.values.size());
  }
  return count > 0 && std::isfinite(squares) ? std::sqrt(squares / count) : 0;
}

}  // namespace

std::map<std::string, float> LayerDecay::scales(const Model& model,
                                                std::span<const ParameterSpec> parameters) const {
  const std::regex pattern(model.layers);
  std::map<std::string, int> depths;  // By the match, since a task may run the model several times.
  std::map<std::string, int> depth_of;
  int depth = -1;
  int deepest = -1;
  for (const ParameterSpec& parameter : parameters) {
    const std::string name = without_split(parameter.name);
    std::smatch match;
    if (depth_of.contains(name)) {
      depth = depth_of.at(name);
    } else if (std::regex_search(name, match, pattern) || depth < 0) {
      const auto [layer, is_new] = depths.try_emplace(match.str(), deepest + 1);
      deepest += is_new ? 1 : 0;
      depth = layer->second;
    }
    if (parameter.role != Role::statistic) depth_of[parameter.name] = depth;
  }
  std::map<std::string, float> by_name;
  for (const auto& [name, own] : depth_of)
    by_name[name] = static_cast<float>(std::max(std::pow(factor, deepest - own), least_scale));
  return by_name;
}

void apply(const FineTuningOptions& options, const Model& model, const ParameterLayout& layout,
           StepOptions& step) {
  const std::string head = model.head + ".";
  const auto is_in_head = [&](const Parameter& parameter) { return parameter.name.starts_with(head); };
  if (options.head_lr_factor != 1 && std::ranges::any_of(layout.parameters(), is_in_head)) {
    // In front, where --param-group overrides it.
    step.update.groups.insert(step.update.groups.begin(),
                              {regex_starting_with(head), static_cast<float>(options.head_lr_factor)});
  }

  if (!options.frozen_statistics) return;
  std::set<std::string> statistics;
  for (const Parameter& parameter : layout.parameters()) {
    if (parameter.role == Role::statistic) statistics.insert(parameter.name);
  }
  step.trace.frozen = [statistics, others = step.trace.frozen](const std::string& name) {
    return statistics.contains(name) || (others && others(name));
  };
}

double filter_size(const std::string& checkpoint, const std::string& model, Cluster& cluster) {
  double size = 0;
  if (cluster.is_root() && std::filesystem::exists(checkpoint))
    size = filter_size_in(read_stored_model(checkpoint, model).checkpoint.file());
  cluster.broadcast(std::as_writable_bytes(std::span(&size, 1)));
  return size;
}

}  // namespace kiln::train
