#include "train/checkpoint.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "train/flat_tensors.h"

// These fix the names in the metadata, so renaming a field here changes the format.
namespace kiln {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Normalization, mean, deviation)
}  // namespace kiln

namespace kiln::kernels {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(UpdateState, loss_scale, steps_at_scale, hopeless_steps, updates, skipped)
}  // namespace kiln::kernels

namespace kiln::data {
NLOHMANN_JSON_SERIALIZE_ENUM(Interpolation,
                             {{Interpolation::bilinear, "bilinear"}, {Interpolation::bicubic, "bicubic"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Preprocessing, size, channels, crop_pct, interpolation, exif)
}  // namespace kiln::data

namespace kiln::train {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelCard, model, classes, preprocessing, normalization, bn_epsilon)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tally, images, loss, top1, top5)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress::Epoch, tally, seconds, input_seconds, bad_images)

namespace {

using Json = nlohmann::json;

constexpr const char* kVersionKey = "kiln.version";
constexpr const char* kModelKey = "kiln.model";
constexpr const char* kProgressKey = "kiln.progress";
constexpr const char* kUpdateKey = "kiln.update";

std::string moment_prefix(size_t slot) { return fmt::format("optimizer.{}.", slot); }

std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json encode(const Progress& progress) {
  return {{"step", progress.step},
          {"global_batch", progress.global_batch},
          {"data_fingerprint", progress.data_fingerprint},
          {"settings", progress.settings},
          {"history", progress.history},
          {"best", progress.best ? Json(*progress.best) : Json()},
          {"epoch", progress.epoch}};
}

Progress decode_progress(const Json& json) {
  Progress progress{.step = json.at("step"),
                    .global_batch = json.at("global_batch"),
                    .data_fingerprint = json.at("data_fingerprint"),
                    .settings = json.at("settings"),
                    .epoch = json.at("epoch")};
  if (!json.at("best").is_null()) progress.best = json.at("best");
  for (const Json& stored : json.at("history")) {
    LogRow& row = progress.history.emplace_back();
    // JSON has no NaN, and writes null for it.
    for (const Json& cell : stored)
      row.emplace_back(cell.at(0), cell.at(1).is_null() ? NAN : cell.at(1).get<double>());
  }
  return progress;
}

template <class Decode>
auto decode(const io::TensorFile& file, const std::string& name, const char* key, Decode from_json) {
  require(file.metadata.contains(key),
          "{} holds weights but no training state; start from it with --initial-checkpoint", name);
  try {
    return from_json(Json::parse(file.metadata.at(key)));
  } catch (const Json::exception& error) {
    fail("{} is damaged, in {}: {}", name, key, error.what());
  }
}

bool has_prefix(const io::TensorFile& file, std::string_view prefix) {
  const auto first = file.tensors.lower_bound(std::string(prefix));
  return first != file.tensors.end() && first->first.starts_with(prefix);
}

void require_none(std::vector<std::string> problems, const std::string& name) {
  constexpr size_t kMaxListed = 12;
  if (problems.size() > kMaxListed) {
    problems[kMaxListed] = fmt::format("and {} more", problems.size() - kMaxListed);
    problems.resize(kMaxListed + 1);
  }
  require(problems.empty(), "{} does not fit the model:\n  {}", name, fmt::join(problems, "\n  "));
}

}  // namespace

io::TensorFile encode_checkpoint(const ModelCard& card, const ParameterLayout& layout,
                                 const LearnerState& state, const Progress& progress) {
  io::TensorFile file{.metadata = {{"format", "pt"},
                                   {kVersionKey, std::to_string(kCheckpointVersion)},
                                   {kModelKey, text_of(card)},
                                   {kProgressKey, text_of(encode(progress))},
                                   {kUpdateKey, text_of(state.update.value())}}};
  store_tensors(file, "", layout, state.weights);
  if (!state.average.empty()) store_tensors(file, kAveragePrefix, layout, state.average);
  const auto size = static_cast<size_t>(layout.size());
  for (size_t slot = 0; slot * size < state.moments.size(); ++slot) {
    store_tensors(file, moment_prefix(slot), layout, std::span(state.moments).subspan(slot * size),
                  Role::affine);
  }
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

std::optional<ModelCard> Checkpoint::card() const {
  if (!file_.metadata.contains(kModelKey)) return std::nullopt;
  return decode(file_, name_, kModelKey, [](const Json& json) { return json.get<ModelCard>(); });
}

Progress Checkpoint::progress() const { return decode(file_, name_, kProgressKey, decode_progress); }

bool Checkpoint::has_average() const { return has_prefix(file_, kAveragePrefix); }

std::vector<float> Checkpoint::flat(const ParameterLayout& layout, std::string_view prefix) const {
  std::vector<float> values(layout.size());
  require_none(load_tensors(file_, prefix, layout, values), name_);
  return values;
}

LearnerState Checkpoint::learner_state(const ParameterLayout& layout) const {
  LearnerState state{.weights = flat(layout)};
  state.update =
      decode(file_, name_, kUpdateKey, [](const Json& json) { return json.get<kernels::UpdateState>(); });
  if (has_average()) state.average = flat(layout, kAveragePrefix);
  for (size_t slot = 0; has_prefix(file_, moment_prefix(slot)); ++slot) {
    state.moments.resize((slot + 1) * layout.size());
    require_none(load_tensors(file_, moment_prefix(slot), layout,
                              std::span(state.moments).last(layout.size()), Role::affine),
                 name_);
  }
  return state;
}

}  // namespace kiln::train
