#include "cli/duration.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdio>
#include <map>

#include "cli/command.h"

namespace kiln::cli {

double parse_duration(const std::string& text, std::string_view flag) {
  unsigned hours = 0;
  unsigned minutes = 0;
  unsigned seconds = 0;
  char extra = 0;
  if (std::sscanf(text.c_str(), "%6u:%2u:%2u%c", &hours, &minutes, &seconds, &extra) == 3 && text[0] != '-') {
    return 3600.0 * hours + 60.0 * minutes + seconds;
  }
  const std::map<std::string, double> units{{"", 1}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
  char* unit = nullptr;
  const double count = std::strtod(text.c_str(), &unit);
  if (unit == text.c_str() || !std::isfinite(count) || count < 0 || !units.contains(unit)) {
    throw UsageError(
        fmt::format("{} takes seconds, H:MM:SS, or a number with s, m, h or d, not '{}'", flag, text));
  }
  return count * units.at(unit);
}

}  // namespace kiln::cli
