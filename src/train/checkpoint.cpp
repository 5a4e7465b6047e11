#include "train/checkpoint.h"

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "train/flat_tensors.h"

// These fix the names in the metadata, so renaming a field here changes the format.
namespace kiln::kernels {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(UpdateState, loss_scale, steps_at_scale, hopeless_steps, updates, skipped)
}  // namespace kiln::kernels

namespace kiln::train {

void to_json(nlohmann::json& json, const Tally& tally) {
  json = tally.terms;
  json["images"] = tally.images;
  json["loss"] = tally.loss;
}

void from_json(const nlohmann::json& json, Tally& tally) {
  tally = {json.at("images"), json.at("loss"), json};
  tally.terms.erase("images");
  tally.terms.erase("loss");
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Progress::Epoch, tally, seconds, input_seconds, bad_images,
                                                saving_seconds)

namespace {

using Json = nlohmann::json;

constexpr const char* kModelKey = "kiln.model";
constexpr const char* kProgressKey = "kiln.progress";
constexpr const char* kUpdateKey = "kiln.update";
constexpr const char* kRuleKey = "kiln.rule";
constexpr const char* kOtherRulesKey = "kiln.other_rules";
constexpr std::string_view kOptimizerPrefix = "optimizer.";
constexpr std::string_view kKeptPrefix = "optimizer.kept.";
constexpr std::string_view kTrainingPrefix = "optimizer.training.";

std::string moment_prefix(size_t slot) { return fmt::format("{}{}.", kOptimizerPrefix, slot); }

std::string one_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json encode(const Progress& progress) {
  const data::SplitFingerprint& split = progress.split_fingerprint;
  return {{"step", progress.step},
          {"global_batch", progress.global_batch},
          {"first_batches_per_step", progress.first_batches_per_step},
          {"data_fingerprint", progress.data_fingerprint},
          {"content_fingerprint", progress.content_fingerprint},
          {"images_fingerprint", progress.images_fingerprint},
          {"split_fingerprint", {split.all_images, split.held_images, split.held_names}},
          {"run_id", progress.run_id},
          {"resumed_from", progress.resumed_from},
          {"working_folder", progress.working_folder},
          {"settings", progress.settings},
          {"history", progress.history},
          {"best", progress.best ? Json(*progress.best) : Json()},
          {"scored_on", progress.scored_on},
          {"rescored_at", progress.rescored_at},
          {"first_loss", progress.health.first_loss ? Json(*progress.health.first_loss) : Json()},
          {"sound_norm", progress.health.sound_norm},
          {"latest_norm", progress.health.latest_norm},
          {"smoothed", progress.smoothed},
          {"epoch", progress.epoch}};
}

Progress decode_progress(const Json& json) {
  const auto split = json.value("split_fingerprint", std::array<uint64_t, 3>{});
  Progress progress{
      .step = json.at("step"),
      .global_batch = json.at("global_batch"),
      .first_batches_per_step = json.value("first_batches_per_step", 1),
      .data_fingerprint = json.at("data_fingerprint"),
      .content_fingerprint = json.value("content_fingerprint", uint64_t{0}),
      .images_fingerprint = json.value("images_fingerprint", uint64_t{0}),
      .split_fingerprint = {split[0], split[1], split[2]},
      .run_id = json.value("run_id", uint64_t{0}),
      .working_folder = json.value("working_folder", ""),
      .settings = json.at("settings"),
      .scored_on = json.value("scored_on", uint64_t{0}),
      .rescored_at = json.value("rescored_at", std::vector<int>()),
      .health = {.sound_norm = json.value("sound_norm", 0.0), .latest_norm = json.value("latest_norm", 0.0)},
      .smoothed = json.value("smoothed", Tally()),
      .epoch = json.at("epoch")};
  if (!json.at("best").is_null()) progress.best = json.at("best");
  if (!json.value("first_loss", Json()).is_null()) progress.health.first_loss = json.at("first_loss");
  if (!json.contains("run_id")) migrate_from_version_1(progress.settings);
  progress.resumed_from = json.value("resumed_from", text_setting(progress.settings, "resume"));
  for (const Json& stored : json.at("history")) {
    LogRow& row = progress.history.emplace_back();
    // JSON has no NaN, and writes null for it.
    for (const Json& cell : stored)
      row.emplace_back(cell.at(0), cell.at(1).is_null() ? NAN : cell.at(1).get<double>());
  }
  std::erase_if(progress.rescored_at,
                [&](int epoch) { return epoch < 0 || epoch >= std::ssize(progress.history); });
  return progress;
}

template <class Decode>
auto decode(const io::TensorFile& file, const std::string& name, const char* key, Decode from_json) {
  require(file.metadata.contains(key),
          "{} holds weights but no training state; start from it with --initial-checkpoint", name);
  try {
    return from_json(parse_json<Json>(file.metadata.at(key)));
  } catch (const Json::exception& error) {
    fail("{} is damaged, in {}: {}", name, key, error.what());
  }
}

bool has_prefix(const io::TensorFile& file, std::string_view prefix) {
  const auto first = file.tensors.lower_bound(std::string(prefix));
  return first != file.tensors.end() && first->first.starts_with(prefix);
}

}  // namespace

io::TensorFile encode_snapshot(const ParameterLayout& layout, const Snapshot& state) {
  io::TensorFile file{.metadata = {{"format", "pt"}, {kVersionKey, std::to_string(kCheckpointVersion)}}};
  store_tensors(file, "", layout, state.evaluated.empty() ? state.weights : state.evaluated);
  if (!state.evaluated.empty()) store_tensors(file, kTrainingPrefix, layout, state.weights);
  for (const auto& [name, kept] : state.kept)
    file.tensors[std::string(kKeptPrefix) + name] = {kept.shape, kept.values};
  if (!state.other_rules.empty()) file.metadata[kOtherRulesKey] = one_line(state.other_rules);
  if (state.update) file.metadata[kUpdateKey] = one_line(*state.update);
  if (!state.rule.empty()) file.metadata[kRuleKey] = state.rule;
  if (!state.average.empty()) store_tensors(file, kAveragePrefix, layout, state.average);
  const auto size = static_cast<size_t>(layout.size());
  for (size_t slot = 0; slot * size < state.moments.size(); ++slot) {
    store_tensors(file, moment_prefix(slot), layout, std::span(state.moments).subspan(slot * size),
                  Role::affine);
  }
  return file;
}

io::TensorFile encode_weights(const ModelDescription& description, const ParameterLayout& layout,
                              std::span<const float> weights) {
  io::TensorFile file = encode_snapshot(layout, {{weights.begin(), weights.end()}});
  file.metadata[kModelKey] = format_description(description);
  return file;
}

io::TensorFile encode_checkpoint(const ModelDescription& description, const ParameterLayout& layout,
                                 const Snapshot& state, const Progress& progress) {
  io::TensorFile file = encode_snapshot(layout, state);
  file.metadata[kModelKey] = format_description(description);
  file.metadata[kProgressKey] = one_line(encode(progress));
  return file;
}

Checkpoint::Checkpoint(io::TensorFile file, std::string name)
    : file_(std::move(file)), name_(std::move(name)) {
  if (!file_.metadata.contains(kVersionKey)) return;
  const int version = decode(file_, name_, kVersionKey, [](const Json& json) { return json.get<int>(); });
  require(version <= kCheckpointVersion,
          "{} has format version {}, and this kiln reads up to version {}; use a newer kiln", name_, version,
          kCheckpointVersion);
}

std::optional<ModelDescription> Checkpoint::description() const {
  if (!file_.metadata.contains(kModelKey)) return std::nullopt;
  return parse_description(file_.metadata.at(kModelKey), name_);
}

Progress Checkpoint::progress() const { return decode(file_, name_, kProgressKey, decode_progress); }

std::string Checkpoint::rule() const {
  if (file_.metadata.contains(kRuleKey)) return file_.metadata.at(kRuleKey);
  // Files without the key are from when there were only these two.
  return progress().settings["opt"] == R"("momentum")" ? "momentum" : "nesterov";
}

bool Checkpoint::has_training_state() const { return file_.metadata.contains(kUpdateKey); }

bool Checkpoint::has_average() const { return has_prefix(file_, kAveragePrefix); }

std::vector<std::string> Checkpoint::foreign_tensors(const ParameterLayout& layout) const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : file_.tensors) {
    const bool is_state = name.starts_with(kAveragePrefix) || name.starts_with(kOptimizerPrefix) ||
                          name.ends_with(".num_batches_tracked") || without_split(name) != name;
    if (is_state || (name.ends_with(kSlopeSuffix) && file_.metadata.contains(kModelKey))) continue;
    if (std::ranges::count(layout.parameters(), name, &Parameter::name) == 0) names.push_back(name);
  }
  return names;
}

std::vector<float> Checkpoint::flat(const ParameterLayout& layout, std::string_view prefix) const {
  std::vector<float> values(layout.size());
  Misfits misfits = load_tensors(file_, prefix, layout, values);
  misfits.foreign = foreign_tensors(layout);
  misfits.require_none(name_);
  return values;
}

Snapshot Checkpoint::snapshot(const ParameterLayout& layout) const {
  Snapshot state{.weights = flat(layout)};
  state.update =
      decode(file_, name_, kUpdateKey, [](const Json& json) { return json.get<kernels::UpdateState>(); });
  state.rule = rule();
  if (has_average()) state.average = flat(layout, kAveragePrefix);
  if (has_prefix(file_, kTrainingPrefix))
    state.evaluated = std::exchange(state.weights, flat(layout, kTrainingPrefix));
  if (file_.metadata.contains(kOtherRulesKey))
    decode(file_, name_, kOtherRulesKey, [&](const Json& json) { json.get_to(state.other_rules); });
  for (const auto& [name, tensor] : file_.tensors) {
    if (name.starts_with(kKeptPrefix))
      state.kept[name.substr(kKeptPrefix.size())] = {tensor.shape, tensor.values};
  }
  for (size_t slot = 0; has_prefix(file_, moment_prefix(slot)); ++slot) {
    state.moments.resize((slot + 1) * layout.size());
    Misfits misfits = load_tensors(file_, moment_prefix(slot), layout,
                                   std::span(state.moments).last(layout.size()), Role::affine);
    // With several rules, the last slot ends with the last tensor that has one.
    if (!state.other_rules.empty() && !misfits.missing.empty() &&
        !has_prefix(file_, moment_prefix(slot + 1))) {
      state.moments.resize(slot * layout.size() +
                           layout.at(misfits.missing[0].substr(moment_prefix(slot).size())).offset);
      misfits.missing.clear();
    }
    misfits.require_none(name_);
  }
  return state;
}

}  // namespace kiln::train
