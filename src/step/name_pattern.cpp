#include "step/name_pattern.h"

#include <algorithm>
#include <regex>

#include "base/check.h"

namespace kiln {

NameFilter matching(const std::string& pattern, std::string_view flag) {
  // The library recurses once for each group and letter as it compiles. Its usual matcher does so again for
  // each letter of the name, and can take exponential time; the polynomial one does neither.
  constexpr size_t kMaxLength = 4096;
  constexpr auto kSyntax = std::regex::ECMAScript | std::regex_constants::__polynomial;
  require(pattern.size() <= kMaxLength, "{} takes a regular expression of at most {} characters", flag,
          kMaxLength);
  try {
    return [regex = std::regex(pattern, kSyntax)](const std::string& name) {
      return std::regex_search(name, regex);
    };
  } catch (const std::regex_error& error) {
    fail("{} '{}' is not a regular expression: {}", flag, pattern, error.what());
  }
}

NameFilter names_matching(const std::string& pattern, const ParameterLayout& layout, std::string_view flag) {
  NameFilter matches = matching(pattern, flag);
  const std::vector<Parameter>& parameters = layout.parameters();
  require(std::ranges::any_of(parameters, matches, &Parameter::name),
          "{} '{}' matches no tensor of the model, whose names are like {} and {}", flag, pattern,
          parameters.front().name, parameters.back().name);
  return matches;
}

}  // namespace kiln
