#include "cli/offers.h"

#include "base/console.h"

namespace kiln::cli {

std::vector<FlagGroup> Offers::watched(std::vector<FlagGroup> groups) {
  for (FlagGroup& group : groups) {
    for (Flag& flag : group.flags) {
      if (flag.origin == nullptr) flag.origin = &origins_[key_of(flag)];
      flags_.insert_or_assign(key_of(flag), flag);
    }
  }
  return groups;
}

bool Offers::offer(const std::string& key, const std::string& json) {
  if (is_given(key)) return false;
  train::apply_settings({{key, json}}, {&flags_.at(key), 1});
  std::string value = json;
  std::erase_if(value, [](char c) { return c == '"' || c == '[' || c == ']'; });
  taken_ += fmt::format(" --{} {}", key, value);
  return true;
}

train::Settings Offers::given_by(Flag::Origin origin) const {
  train::Settings settings;
  for (const auto& [key, flag] : flags_) {
    if (*flag.origin == origin) settings.merge(train::settings_of({&flag, 1}));
  }
  return settings;
}

void Offers::tell(std::string_view title) {
  if (!taken_.empty()) console::info("{}:{}", title, taken_);
  taken_.clear();
}

}  // namespace kiln::cli
