#pragma once

#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <string>

namespace kiln {

/// The value of the first of these variables that is set and not empty; otherwise empty.
inline std::string environment_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

/// $XDG_CACHE_HOME, or ~/.cache.
inline std::filesystem::path cache_home() {
  const std::string named = environment_variable({"XDG_CACHE_HOME"});
  return named.empty() ? std::filesystem::path(environment_variable({"HOME"})) / ".cache"
                       : std::filesystem::path(named);
}

}  // namespace kiln
