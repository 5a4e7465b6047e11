#include "engine/name_pattern.h"

#include <algorithm>
#include <regex>

#include "base/check.h"

namespace kiln {

NameFilter matching(const std::string& pattern, std::string_view flag) {
  try {
    return [regex = std::regex(pattern)](const std::string& name) { return std::regex_search(name, regex); };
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
