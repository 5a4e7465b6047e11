#include "base/console.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <mutex>

#include "base/environment.h"

namespace kiln::console {
namespace {

std::atomic<bool> is_quiet = false;

void write(std::string_view text, bool is_status) {
  static std::mutex mutex;
  static bool status_shown = false;
  const std::scoped_lock lock(mutex);
  // One write, so that the lines of several ranks do not interleave.
  const std::string output =
      fmt::format("{}{}{}", status_shown ? "\r\033[K" : "", text, is_status ? "" : "\n");
  std::fwrite(output.data(), 1, output.size(), stderr);
  status_shown = is_status;
}

void write_labelled(std::string_view label, int color, std::string_view text) {
  const bool is_plain = ::isatty(STDERR_FILENO) == 0 || !environment_variable({"NO_COLOR"}).empty() ||
                        environment_variable({"TERM"}) == "dumb";
  write(is_plain ? fmt::format("{} {}", label, text)
                 : fmt::format("\033[1;{}m{}\033[0m {}", color, label, text),
        false);
}

}  // namespace

void line(std::string_view text) { write(text, false); }
void warning(std::string_view text) { write_labelled("warning:", 33, text); }
void error(std::string_view text) { write_labelled("kiln:", 31, text); }
void status(std::string_view text) { write(text, true); }
void clear_status_for_output() {
  static const bool shares_terminal = ::isatty(STDOUT_FILENO) != 0 && ::isatty(STDERR_FILENO) != 0;
  if (shares_terminal) write("", true);
}

void set_quiet(bool quiet) { is_quiet = quiet; }
bool quiet() { return is_quiet; }

void Progress::show(std::string_view text) {
  const bool is_terminal = ::isatty(STDERR_FILENO) != 0;
  if (is_quiet || since_shown_.seconds() < (is_terminal ? 0.1 : 5)) return;
  since_shown_.lap();
  write(text, is_terminal);
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits{"B", "kB", "MB", "GB", "TB"};
  size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

std::string format_share(double done, double total) {
  constexpr int kWidth = 20;
  const double share = done < total ? done / total : 1;
  return fmt::format("[{:.<{}}] {:3.0f}%", std::string(static_cast<size_t>(kWidth * share), '#'), kWidth,
                     std::floor(100 * share));
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace kiln::console
