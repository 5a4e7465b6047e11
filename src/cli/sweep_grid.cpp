#include "cli/sweep_grid.h"

#include <algorithm>
#include <ranges>

#include "base/checksum.h"
#include "base/suggest.h"
#include "data/text.h"

namespace kiln::cli {
namespace {

constexpr size_t kMostRuns = 10'000;

std::vector<std::string> parts_of(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, separator)) {
    const std::string_view trimmed = data::trim(std::string_view(part.begin(), part.end()));
    if (!trimmed.empty()) parts.emplace_back(trimmed);
  }
  return parts;
}

struct VariedFlag {
  std::string key;
  std::vector<std::string> values;
};

VariedFlag parse_varied(const std::string& text, std::span<const Flag> flags) {
  const size_t equals = text.find('=');
  const std::string list = equals == std::string::npos ? "" : text.substr(equals + 1);
  // Semicolons let a value hold commas.
  VariedFlag varied{data::lowercase(data::trim(text.substr(0, equals), " -")),
                    parts_of(list, list.find(';') != std::string::npos ? ';' : ',')};
  if (varied.values.empty()) throw UsageError(fmt::format("--vary takes FLAG=A,B,..., not '{}'", text));
  std::ranges::replace(varied.key, '_', '-');
  if (varied.key == "seed")
    throw UsageError("--vary cannot take seed; use --seeds N, which counts from --seed");
  if (varied.key == "output" || varied.key == "resume" || varied.key == "time-limit")
    throw UsageError(fmt::format("--vary cannot take {}, which belongs to the whole sweep", varied.key));
  std::vector<std::string> keys{"config"};
  std::ranges::transform(flags, std::back_inserter(keys), key_of);
  if (std::ranges::count(keys, varied.key) == 0)
    throw UsageError(
        fmt::format("--vary: 'kiln train' has no flag --{}{}", varied.key, suggestion(varied.key, keys)));
  for (const std::string& value : varied.values) {
    if (std::ranges::count(varied.values, value) > 1)
      throw UsageError(fmt::format("--vary {} has '{}' twice", varied.key, value));
  }
  return varied;
}

// It depends on neither the order of the flags nor their other values, so a sweep can be widened later.
std::string folder_for(report::Variation variation, int64_t seed) {
  constexpr size_t kLongest = 150;
  std::ranges::sort(variation);
  std::string whole;
  for (const auto& [key, value] : variation) whole += fmt::format("{}={},", key, value);
  std::string name = whole.substr(0, kLongest);
  std::ranges::replace_if(
      name,
      [](unsigned char c) {
        return std::isalnum(c) == 0 &&
               std::string_view("=,.-_+").find(static_cast<char>(c)) == std::string::npos;
      },
      '_');
  if (name != whole) name += fmt::format("{:08x},", checksum(std::as_bytes(std::span(whole))));
  return fmt::format("{}seed={}", name, seed);
}

}  // namespace

std::vector<report::SweepRun> sweep_grid(const std::vector<std::string>& varied, std::span<const Flag> flags,
                                         int64_t first_seed, int seeds) {
  std::vector<report::Variation> variations{{}};
  for (const std::string& text : varied) {
    const auto [key, values] = parse_varied(text, flags);
    if (std::ranges::count(variations[0], key, &report::Variation::value_type::first) > 0)
      throw UsageError(fmt::format("--vary has {} twice; give all its values together", key));
    if (variations.size() * values.size() * seeds > kMostRuns)
      throw UsageError(fmt::format("--vary and --seeds make more than {} runs", kMostRuns));
    std::vector<report::Variation> wider;
    for (const report::Variation& variation : variations) {
      for (const std::string& value : values) wider.emplace_back(variation).emplace_back(key, value);
    }
    variations = std::move(wider);
  }
  std::vector<report::SweepRun> runs;
  for (const report::Variation& variation : variations) {
    for (int64_t seed = first_seed; seed - first_seed < seeds; ++seed)
      runs.push_back({variation, seed, folder_for(variation, seed)});
  }
  return runs;
}

std::vector<std::string> words_for(const report::Variation& variation, std::span<const Flag> flags) {
  std::vector<std::string> words;
  for (const auto& [key, value] : variation) {
    const auto flag = std::ranges::find(flags, key, key_of);
    if (flag == flags.end() || !std::holds_alternative<std::vector<double>*>(flag->target)) {
      words.push_back(fmt::format("--{}={}", key, value));
      continue;
    }
    words.push_back("--" + key);
    std::ranges::move(parts_of(value, ' '), std::back_inserter(words));
  }
  return words;
}

void require_lists_as_varied(const report::Variation& variation, std::span<const Flag> parsed) {
  for (auto [key, value] : variation) {
    const auto flag = std::ranges::find(parsed, key, key_of);
    const auto* list = flag != parsed.end() ? std::get_if<std::vector<double>*>(&flag->target) : nullptr;
    std::ranges::replace(value, ',', ' ');
    if (list != nullptr && (*list)->size() > parts_of(value, ' ').size())
      throw UsageError(fmt::format("--vary has {0}, so leave --{0} out", key));
  }
}

}  // namespace kiln::cli
