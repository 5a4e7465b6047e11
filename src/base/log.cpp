#include "base/log.h"

#include <array>
#include <atomic>
#include <cstdio>
#include <mutex>

namespace kiln::log {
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

}  // namespace

void line(std::string_view text) { write(text, false); }
void status(std::string_view text) { write(text, true); }
void set_quiet(bool quiet) { is_quiet = quiet; }
bool quiet() { return is_quiet; }

std::string format_bytes(double bytes) {
  constexpr std::array kUnits{"B", "kB", "MB", "GB", "TB"};
  size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

}  // namespace kiln::log
