// Messages for the user. All go to standard error, which keeps standard output for results.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "base/stopwatch.h"

namespace kiln::console {

/// Writes a whole line, from any thread, over the status line if there is one.
void line(std::string_view text);

/// Shows a line that the next message replaces. Only for terminals.
void status(std::string_view text);

/// Takes that line away if standard output goes to a terminal too, where results would run into it.
void clear_status_for_output();

/// For long work: a status line on a terminal, and elsewhere a whole line every few seconds.
class Progress {
 public:
  void show(std::string_view text);

 private:
  Stopwatch since_shown_;
};

/// Drops `info` messages, as every rank but the first does.
void set_quiet(bool quiet);
bool quiet();

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  if (!quiet()) line(fmt::format(format, std::forward<Args>(args)...));
}

// On a terminal these two start in colour, unless NO_COLOR is set.
void warning(std::string_view text);
void error(std::string_view text);

template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  warning(fmt::format(format, std::forward<Args>(args)...));
}

/// "12.3 MB", in powers of 1000.
std::string format_bytes(double bytes);
/// "[#######.............] 35%"
std::string format_share(double done, double total);

/// "1:02:03", or "2:03" under an hour.
std::string format_duration(double seconds);

}  // namespace kiln::console
