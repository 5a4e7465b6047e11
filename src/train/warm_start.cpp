#include "train/warm_start.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "data/classes.h"
#include "data/timm_order.h"
#include "step/name_pattern.h"
#include "train/flat_tensors.h"

namespace kiln::train {
namespace {

// What became of a tensor, and the tensors of which that is true.
using Outcomes = std::map<std::string, std::vector<std::string>>;

// As timm does it: a grey image then gives what its RGB twin would.
io::StoredTensor sum_over_colors(const io::StoredTensor& filters) {
  const Shape& shape = filters.shape;
  const int64_t taps = shape[2] * shape[3];
  io::StoredTensor grey{{shape[0], 1, shape[2], shape[3]}, std::vector<float>(shape[0] * taps)};
  for (int64_t i = 0; i < std::ssize(filters.values); ++i)
    grey.values[i / (3 * taps) * taps + i % taps] += filters.values[i];
  return grey;
}

bool is_color_twin(const Shape& in_file, const Shape& in_model) {
  return in_model.size() == 4 && in_model[1] == 1 &&
         in_file == Shape{in_model[0], 3, in_model[2], in_model[3]};
}

bool has_other_classes(const io::TensorFile& file, const std::string& head, size_t classes) {
  const auto found = file.tensors.find(head + "weight");
  if (found == file.tensors.end()) return true;  // timm's feature extractors have no head at all.
  return found->second.shape.empty() || found->second.shape[0] != static_cast<int64_t>(classes);
}

// A model may have more heads than the one that it names, with an output for each class as well.
bool follows_classes(const Shape& in_file, const Shape& in_model, size_t classes) {
  return !in_file.empty() && in_model[0] == static_cast<int64_t>(classes) && in_file[0] != in_model[0] &&
         std::ranges::equal(std::span(in_file).subspan(1), std::span(in_model).subspan(1));
}

// The tensors that have a row for each class: those that grow when there is one class more.
std::set<std::string> class_tensors(ModelDescription description, const ParameterLayout& layout) {
  description.classes = data::numbered_classes(static_cast<int>(description.classes.size()) + 1);
  const std::unique_ptr<Task> task = make_task(description.task);
  configure(*task, description);
  std::set<std::string> names;
  const ParameterLayout grown = layout_of(*task);
  for (const Parameter& parameter : layout.parameters()) {
    const auto twin = std::ranges::find(grown.parameters(), parameter.name, &Parameter::name);
    if (twin != grown.parameters().end() && twin->shape != parameter.shape) names.insert(parameter.name);
  }
  return names;
}

// For each of `wanted`, its place in `stored`; nothing unless both hold the same names.
std::optional<std::vector<int64_t>> rows_by_name(const data::Classes& stored, const data::Classes& wanted) {
  std::map<std::string_view, int64_t> places;
  for (int64_t row = 0; row < std::ssize(stored); ++row) places[stored[row]] = row;
  std::vector<int64_t> rows;
  for (const std::string& name : wanted) {
    if (places.contains(name)) rows.push_back(places.at(name));
  }
  return rows.size() == wanted.size() && rows.size() == stored.size() ? std::optional(rows) : std::nullopt;
}

io::StoredTensor reordered(const io::StoredTensor& tensor, const std::vector<int64_t>& rows) {
  const int64_t length = std::ssize(tensor.values) / std::ssize(rows);
  io::StoredTensor result{tensor.shape, {}};
  for (const int64_t row : rows)
    std::copy_n(tensor.values.begin() + row * length, length, std::back_inserter(result.values));
  return result;
}

std::string summarize(const Outcomes& outcomes) {
  constexpr size_t kMaxNamed = 3;
  std::string text;
  for (const auto& [outcome, names] : outcomes) {
    text += fmt::format("\n  {}: {} tensor(s): {}{}", outcome, names.size(),
                        fmt::join(std::span(names).first(std::min(names.size(), kMaxNamed)), ", "),
                        names.size() > kMaxNamed ? ", ..." : "");
  }
  return text;
}

std::string list(const Outcomes& outcomes) {
  std::string text;
  for (const auto& [outcome, names] : outcomes) {
    for (const std::string& name : names) text += fmt::format("{}\t{}\n", name, outcome);
  }
  return text;
}

// timm draws some heads by their number of classes. With few, the first logits would be so large that their
// gradients spoil the trained features. Such a head is scaled down to LeCun's variance.
void calm_head(const Parameter& parameter, std::vector<float>& weights) {
  if (parameter.role != Role::weight || parameter.init.kind != Init::Kind::uniform) return;
  const auto inputs = static_cast<double>(parameter.count()) / static_cast<double>(parameter.shape[0]);
  const double gain = inputs * parameter.init.scale * parameter.init.scale / 3;
  if (gain <= 2) return;
  for (float& weight : std::span(weights).subspan(parameter.offset, parameter.count()))
    weight /= static_cast<float>(std::sqrt(gain));
}

}  // namespace

WarmStart warm_start(const TrainOptions& options, const ParameterLayout& layout, const StoredModel& stored) {
  const Checkpoint& source = stored.checkpoint;
  const io::TensorFile& file = source.file();
  const std::string head = options.description.model.head + ".";
  // Weights that were trained for another task share a trunk at most.
  const bool changes_task = !share_a_head(stored.description.task, options.description.task);
  const bool is_partial = changes_task || !options.warm_start.empty();
  const NameFilter is_chosen =
      options.warm_start.empty() ? nullptr : names_matching(options.warm_start, layout, "--warm-start");
  const data::Classes& classes = options.description.classes;
  const bool is_unnamed = stored.is_from_timm && data::are_numbered(stored.description.classes) &&
                          stored.description.classes.size() == classes.size() && !data::are_numbered(classes);
  const data::Classes stored_classes = is_unnamed && !options.fine_tune && !changes_task
                                           ? data::in_timm_order(classes)
                                           : stored.description.classes;
  // With as many classes as before, every shape fits, and only the names tell that the rows mean other
  // things.
  const bool is_renamed =
      !changes_task && stored_classes.size() == classes.size() && stored_classes != classes;
  const std::set<std::string> by_class =
      is_renamed ? class_tensors(options.description, layout) : std::set<std::string>();
  const std::optional<std::vector<int64_t>> rows = rows_by_name(stored_classes, classes);
  const bool new_head = options.fine_tune || changes_task || (is_renamed && !rows) ||
                        (!is_partial && has_other_classes(file, head, options.description.classes.size()));

  std::vector<float> weights = layout.initial_values(options.loader.seed);
  Outcomes outcomes;
  Misfits misfits;
  bool loaded_any = false;
  for (const Parameter& parameter : layout.parameters()) {
    const std::string& name = parameter.name;
    const auto found = file.tensors.find(file.tensors.contains(name) ? name : without_split(name));
    const bool is_head =
        name.starts_with(head) || by_class.contains(name) ||
        (found != file.tensors.end() &&
         follows_classes(found->second.shape, stored_shape(parameter), options.description.classes.size()));
    if (new_head && is_head) {
      outcomes["not loaded, as the head is new"].push_back(name);
      if (!changes_task && !options.description.options.values.contains("dense_init"))
        calm_head(parameter, weights);
    } else if (is_chosen && !is_chosen(name)) {
      outcomes["not loaded, as --warm-start does not match"].push_back(name);
    } else if (found == file.tensors.end()) {
      (is_partial ? outcomes["not loaded, as the file lacks it"] : misfits.missing).push_back(name);
    } else if (by_class.contains(name) && found->second.shape == stored_shape(parameter)) {
      load_tensor(file, reordered(found->second, rows.value()), name, parameter, weights, misfits);
      outcomes["loaded, with its rows matched to the classes by name"].push_back(name);
      loaded_any = true;
    } else {
      const bool to_grey = is_color_twin(found->second.shape, stored_shape(parameter));
      load_tensor(file, to_grey ? sum_over_colors(found->second) : found->second, name, parameter, weights,
                  misfits);
      outcomes[to_grey ? "loaded, summed over its colours" : "loaded"].push_back(name);
      loaded_any = true;
    }
  }
  for (const std::string& name : source.foreign_tensors(layout)) {
    const bool may_go = is_partial || (new_head && name.starts_with(head));
    (may_go ? outcomes["unused, as the model lacks it"] : misfits.foreign).push_back(name);
  }
  misfits.require_none(source.name(), "; --warm-start REGEX loads a part");
  require(loaded_any || is_chosen, "{} shares no tensor with a {}", source.name(),
          options.description.model.name);
  require(loaded_any, "--warm-start '{}' matches no tensor to load from {}", options.warm_start,
          source.name());
  return {std::move(weights), summarize(outcomes), list(outcomes)};
}

}  // namespace kiln::train
