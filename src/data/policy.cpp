#include "data/policy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <numeric>

#include "base/suggest.h"
#include "data/text.h"

namespace kiln::data {
namespace {

// An edit whose amount follows from a strength, which is timm's magnitude over 10.
struct Graded {
  EditKind kind;
  /// `sign` is 1 or -1, at random.
  double (*amount)(double strength, double sign) = [](double, double) { return 0.0; };
};

double factor_by_strength(double strength, double /*sign*/) { return 0.1 + 1.8 * strength; }
double factor_away_from_1(double strength, double sign) { return std::max(0.1, 1 + sign * 0.9 * strength); }
double shear_by_strength(double strength, double sign) { return sign * 0.3 * strength; }
double share_of_side(double strength, double sign) { return sign * 0.45 * strength; }
double solarize_level(double strength) { return std::min(256.0, std::floor(256 * strength)); }

constexpr Graded kAutoContrast{EditKind::autocontrast};
constexpr Graded kEqualize{EditKind::equalize};
constexpr Graded kInvert{EditKind::invert};
constexpr Graded kRotate{EditKind::rotate, [](double s, double sign) { return sign * 30 * s; }};
constexpr Graded kShearX{EditKind::shear_x, shear_by_strength};
constexpr Graded kShearY{EditKind::shear_y, shear_by_strength};
constexpr Graded kTranslateX{EditKind::translate_x, share_of_side};
constexpr Graded kTranslateY{EditKind::translate_y, share_of_side};
constexpr Graded kSolarizeAdd{EditKind::solarize_add,
                              [](double s, double) { return std::min(128.0, std::floor(110 * s)); }};
constexpr Graded kDesaturate{EditKind::color, [](double s, double) { return 0.5 - 0.5 * std::min(s, 1.0); }};
constexpr Graded kBlur{EditKind::blur, [](double s, double) { return 0.1 + 1.9 * std::min(s, 1.0); }};

// As in AutoAugment's paper, these are not all stronger at a higher magnitude.
constexpr Graded kPosterize{EditKind::posterize, [](double s, double) { return std::floor(4 * s); }};
constexpr Graded kMildPosterize{EditKind::posterize, [](double s, double) { return 4 + std::floor(4 * s); }};
constexpr Graded kSolarize{EditKind::solarize, [](double s, double) { return solarize_level(s); }};
constexpr Graded kColor{EditKind::color, factor_by_strength};
constexpr Graded kContrast{EditKind::contrast, factor_by_strength};
constexpr Graded kBrightness{EditKind::brightness, factor_by_strength};
constexpr Graded kSharpness{EditKind::sharpness, factor_by_strength};

// These are.
constexpr Graded kRisingPosterize{EditKind::posterize,
                                  [](double s, double) { return 4 - std::floor(4 * s); }};
constexpr Graded kRisingSolarize{EditKind::solarize,
                                 [](double s, double) { return 256 - solarize_level(s); }};
constexpr Graded kRisingColor{EditKind::color, factor_away_from_1};
constexpr Graded kRisingContrast{EditKind::contrast, factor_away_from_1};
constexpr Graded kRisingBrightness{EditKind::brightness, factor_away_from_1};
constexpr Graded kRisingSharpness{EditKind::sharpness, factor_away_from_1};

// The parts of a policy's string after its name: "m9" is m = 9.
class PolicySettings {
 public:
  explicit PolicySettings(std::span<const std::string_view> parts) {
    for (const std::string_view part : parts) {
      const size_t length =
          part.starts_with('t') ? 1 : std::min(part.find_first_of("0123456789."), part.size());
      values_[part.substr(0, length)] = part.substr(length);
    }
  }

  std::optional<std::string_view> take(std::string_view key) {
    const auto entry = values_.extract(key);
    return entry ? std::optional(entry.mapped()) : std::nullopt;
  }

  double take_number(std::string_view key, double usual, double most) {
    const std::optional<std::string_view> text = take(key);
    if (!text) return usual;
    double value = -1;
    const bool is_number = std::from_chars(text->begin(), text->end(), value).ptr == text->end();
    require(is_number && value >= 0 && value <= most, "in '{}{}', {} takes a number from 0 to {}", key, *text,
            key, most);
    return value;
  }

  void require_all_taken(std::string_view known) const {
    for (const auto& [key, value] : values_)
      fail("'{}{}' is no setting of this policy, which has {}", key, value, known);
  }

 private:
  std::map<std::string_view, std::string_view> values_;
};

struct MagnitudeNoise {
  double deviation = 0;  ///< Above 100, the magnitude is uniform from 0 up to its own.
  double most = 10;
};

struct PolicyStep {
  Graded edit;
  double probability;
  double magnitude;

  void draw(const MagnitudeNoise& noise, Size image, Random& random, std::vector<Edit>& edits) const {
    if (!random.chance(probability)) return;
    const double drawn =
        noise.deviation > 100 ? random.uniform(0, magnitude) : magnitude + noise.deviation * random.normal();
    const double amount = edit.amount(std::clamp(drawn, 0.0, noise.most) / 10, random.chance(0.5) ? 1 : -1);
    const int side = edit.kind == EditKind::translate_x   ? image.width
                     : edit.kind == EditKind::translate_y ? image.height
                                                          : 1;
    edits.push_back({edit.kind, amount * side});
  }
};

// Cubuk et al. 2020, with timm's additions.
class RandAugment : public Policy {
 public:
  explicit RandAugment(PolicySettings settings)
      : magnitude_(settings.take_number("m", 10, 100)),
        probability_(settings.take_number("p", 0.5, 1)),
        count_(static_cast<int>(settings.take_number("n", 2, 100))),
        noise_{settings.take_number("mstd", 0, 1e9), settings.take_number("mmax", 10, 100)} {
    const bool rises = settings.take("inc").has_value();  // Even inc0, in timm.
    choose_set(settings.take("t").value_or(""), rises);
    settings.require_all_taken("m, n, p, mstd, mmax, inc and t");
    require(weights_.empty() || count_ <= std::ssize(weights_), "its set has only {} edits for n{}",
            weights_.size(), count_);
  }

  std::vector<Edit> draw(Size image, Random& random) const override {
    std::vector<Edit> edits;
    std::vector<double> left = weights_;
    for (int i = 0; i < count_; ++i) {
      const size_t choice = left.empty() ? random.below(std::ssize(set_)) : take_by_weight(left, random);
      PolicyStep{set_[choice], probability_, magnitude_}.draw(noise_, image, random, edits);
    }
    return edits;
  }

 private:
  static size_t take_by_weight(std::vector<double>& weights, Random& random) {
    std::vector<double> ends(weights.size());
    std::inclusive_scan(weights.begin(), weights.end(), ends.begin());
    const size_t choice = std::ranges::upper_bound(ends, random.uniform() * ends.back()) - ends.begin();
    weights.at(choice) = 0;
    return choice;
  }

  void choose_set(std::string_view name, bool rises) {
    if (name == "3a") {
      set_ = {kRisingSolarize, kDesaturate, kBlur};
    } else if (name == "3aw") {
      set_ = {kRisingSolarize, kDesaturate,       kBlur,         kRotate,      kShearX,
              kShearY,         kRisingPosterize,  kAutoContrast, kRisingColor, kRisingSharpness,
              kRisingContrast, kRisingBrightness, kEqualize,     kInvert};
      weights_ = {6, 6, 6, 3, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1};
    } else {
      require(name.empty() || name == "weights", "t takes weights, 3a or 3aw, not '{}'", name);
      set_ = {kRotate,       kShearX,      kShearY,   kTranslateX, kTranslateY,
              kAutoContrast, kSolarizeAdd, kEqualize, kInvert};
      if (rises || name == "weights") {
        set_.insert(set_.end(), {kRisingColor, kRisingSharpness, kRisingSolarize, kRisingContrast,
                                 kRisingBrightness, kRisingPosterize});
      } else {
        set_.insert(set_.end(), {kColor, kSharpness, kSolarize, kContrast, kBrightness, kPosterize});
      }
      if (name == "weights") weights_ = {60, 40, 40, 20, 20, 5, 1, 1, 1, 5, 5, 1, 1, 1, 1};
    }
  }

  double magnitude_;
  double probability_;
  int count_;
  MagnitudeNoise noise_;
  std::vector<Graded> set_;
  std::vector<double> weights_;  ///< With these, no edit is drawn twice.
};

using SubPolicies = std::vector<std::vector<PolicyStep>>;

// What the search found for ImageNet (Cubuk et al. 2019, table 9).
SubPolicies original_policy(Graded posterize) {
  return {{{posterize, 0.4, 8}, {kRotate, 0.6, 9}},   {{kSolarize, 0.6, 5}, {kAutoContrast, 0.6, 5}},
          {{kEqualize, 0.8, 8}, {kEqualize, 0.6, 3}}, {{posterize, 0.6, 7}, {posterize, 0.6, 6}},
          {{kEqualize, 0.4, 7}, {kSolarize, 0.2, 4}}, {{kEqualize, 0.4, 4}, {kRotate, 0.8, 8}},
          {{kSolarize, 0.6, 3}, {kEqualize, 0.6, 7}}, {{posterize, 0.8, 5}, {kEqualize, 1, 2}},
          {{kRotate, 0.2, 3}, {kSolarize, 0.6, 8}},   {{kEqualize, 0.6, 8}, {posterize, 0.4, 6}},
          {{kRotate, 0.8, 8}, {kColor, 0.4, 0}},      {{kRotate, 0.4, 9}, {kEqualize, 0.6, 2}},
          {{kEqualize, 0, 7}, {kEqualize, 0.8, 8}},   {{kInvert, 0.6, 4}, {kEqualize, 1, 8}},
          {{kColor, 0.6, 4}, {kContrast, 1, 8}},      {{kRotate, 0.8, 8}, {kColor, 1, 2}},
          {{kColor, 0.8, 8}, {kSolarize, 0.8, 7}},    {{kSharpness, 0.4, 7}, {kInvert, 0.6, 8}},
          {{kShearX, 0.6, 5}, {kEqualize, 1, 9}},     {{kColor, 0.4, 0}, {kEqualize, 0.6, 3}},
          {{kEqualize, 0.4, 7}, {kSolarize, 0.2, 4}}, {{kSolarize, 0.6, 5}, {kAutoContrast, 0.6, 5}},
          {{kInvert, 0.6, 4}, {kEqualize, 1, 8}},     {{kColor, 0.6, 4}, {kContrast, 1, 8}},
          {{kEqualize, 0.8, 8}, {kEqualize, 0.6, 3}}};
}

// The one that EfficientNet was trained with.
SubPolicies v0_policy(Graded posterize) {
  return {{{kEqualize, 0.8, 1}, {kShearY, 0.8, 4}},
          {{kColor, 0.4, 9}, {kEqualize, 0.6, 3}},
          {{kColor, 0.4, 1}, {kRotate, 0.6, 8}},
          {{kSolarize, 0.8, 3}, {kEqualize, 0.4, 7}},
          {{kSolarize, 0.4, 2}, {kSolarize, 0.6, 2}},
          {{kColor, 0.2, 0}, {kEqualize, 0.8, 8}},
          {{kEqualize, 0.4, 8}, {kSolarizeAdd, 0.8, 3}},
          {{kShearX, 0.2, 9}, {kRotate, 0.6, 8}},
          {{kColor, 0.6, 1}, {kEqualize, 1, 2}},
          {{kInvert, 0.4, 9}, {kRotate, 0.6, 0}},
          {{kEqualize, 1, 9}, {kShearY, 0.6, 3}},
          {{kColor, 0.4, 7}, {kEqualize, 0.6, 0}},
          {{posterize, 0.4, 6}, {kAutoContrast, 0.4, 7}},
          {{kSolarize, 0.6, 8}, {kColor, 0.6, 9}},
          {{kSolarize, 0.2, 4}, {kRotate, 0.8, 9}},
          {{kRotate, 1, 7}, {kTranslateY, 0.8, 9}},
          {{kShearX, 0, 0}, {kSolarize, 0.8, 4}},
          {{kShearY, 0.8, 0}, {kColor, 0.6, 4}},
          {{kColor, 1, 0}, {kRotate, 0.6, 2}},
          {{kEqualize, 0.8, 4}, {kEqualize, 0, 8}},
          {{kEqualize, 1, 4}, {kAutoContrast, 0.6, 2}},
          {{kShearY, 0.4, 7}, {kSolarizeAdd, 0.6, 7}},
          {{posterize, 0.8, 2}, {kSolarize, 0.6, 10}},
          {{kSolarize, 0.6, 8}, {kEqualize, 0.6, 1}},
          {{kColor, 0.8, 6}, {kRotate, 0.4, 5}}};
}

class AutoAugment : public Policy {
 public:
  AutoAugment(SubPolicies choices, PolicySettings settings)
      : choices_(std::move(choices)), noise_{settings.take_number("mstd", 0, 1e9)} {
    settings.require_all_taken("mstd");
  }

  std::vector<Edit> draw(Size image, Random& random) const override {
    std::vector<Edit> edits;
    for (const PolicyStep& step : choices_[random.below(std::ssize(choices_))])
      step.draw(noise_, image, random, edits);
    return edits;
  }

 private:
  SubPolicies choices_;
  MagnitudeNoise noise_;
};

// DeiT III's (Touvron et al. 2022).
class ThreeAugment : public Policy {
 public:
  std::vector<Edit> draw(Size /*image*/, Random& random) const override {
    const std::array<Edit, 3> edits{
        {{EditKind::solarize, 128}, {EditKind::color, 0}, {EditKind::blur, random.uniform(0.1, 2)}}};
    return {edits[random.below(3)]};
  }
};

// Müller and Hutter 2021: one edit or none, at one of 31 strengths.
class TrivialAugment : public Policy {
 public:
  std::vector<Edit> draw(Size /*image*/, Random& random) const override {
    const double strength = static_cast<double>(random.below(31)) / 30;
    const double either_way = random.chance(0.5) ? strength : -strength;
    const double factor = 1 + 0.99 * either_way;
    const std::array<Edit, 13> edits{{{EditKind::shear_x, 0.99 * either_way},
                                      {EditKind::shear_y, 0.99 * either_way},
                                      {EditKind::translate_x, std::trunc(32 * either_way)},
                                      {EditKind::translate_y, std::trunc(32 * either_way)},
                                      {EditKind::rotate, 135 * either_way},
                                      {EditKind::brightness, factor},
                                      {EditKind::color, factor},
                                      {EditKind::contrast, factor},
                                      {EditKind::sharpness, factor},
                                      {EditKind::posterize, 8 - std::round(6 * strength)},
                                      {EditKind::solarize, 255 * (1 - strength)},
                                      {EditKind::autocontrast},
                                      {EditKind::equalize}}};
    const size_t choice = random.below(edits.size() + 1);
    return choice < edits.size() ? std::vector{edits[choice]} : std::vector<Edit>();
  }

  bool fills_with_black() const override { return true; }
};

}  // namespace

std::shared_ptr<const Policy> parse_policy(std::string_view text) {
  const std::string lower = lowercase(trim(text));
  if (is_one_of(lower, {"ta_wide", "ta-wide", "trivial", "trivialaugment"}))
    return std::make_shared<TrivialAugment>();
  if (lower == "3a") return std::make_shared<ThreeAugment>();
  const std::vector<std::string_view> parts = parts_of(lower, "-");
  require(!parts.empty(), "it names no policy");
  const std::string_view name = parts[0];
  const PolicySettings settings{std::span(parts).subspan(1)};
  if (name == "rand") return std::make_shared<RandAugment>(settings);
  if (name == "v0" || name == "v0r")
    return std::make_shared<AutoAugment>(v0_policy(name == "v0" ? kPosterize : kRisingPosterize), settings);
  const std::vector<std::string> names{"rand", "original", "originalr", "v0", "v0r", "3a", "ta_wide"};
  require(name == "original" || name == "originalr", "there is no policy '{}'{}; kiln has {}", name,
          suggestion(name, names), fmt::join(names, ", "));
  return std::make_shared<AutoAugment>(
      original_policy(name == "original" ? kMildPosterize : kRisingPosterize), settings);
}

bool is_no_policy(std::string_view text) { return is_one_of(lowercase(text), {"", "none"}); }

bool leaves_jitter(std::string_view text) {
  return is_no_policy(text) || text.find("3a") != std::string_view::npos;
}

}  // namespace kiln::data
