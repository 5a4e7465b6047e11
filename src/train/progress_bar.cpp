#include "train/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/console.h"

namespace kiln::train {
namespace {

int terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 100;
}

}  // namespace

ProgressBar::ProgressBar(int epochs, int64_t steps_per_epoch, int64_t first_step)
    : epochs_(epochs),
      steps_per_epoch_(steps_per_epoch),
      first_step_(first_step),
      is_terminal_(::isatty(STDERR_FILENO) != 0) {}

void ProgressBar::show(const Progress& progress, std::span<const Term> terms, double lr) {
  const Tally& tally = progress.epoch.tally;
  if (console::quiet() || tally.images == 0 || since_shown_.seconds() < (is_terminal_ ? 0.1 : 15)) return;
  since_shown_.lap();
  const int64_t epoch = std::ssize(progress.history);
  const int64_t done = progress.step - epoch * steps_per_epoch_;
  // Over the whole run so far, so that the estimate allows for validation and checkpoints.
  const double seconds_per_step = since_start_.seconds() / static_cast<double>(progress.step - first_step_);
  const std::string head = fmt::format("epoch {}/{} ", epoch + 1, epochs_);
  const LogRow recent = figures_of(progress.smoothed, terms.first(std::min<size_t>(terms.size(), 2)));
  const std::string figures = fmt::format(
      "{} lr {:.3g} {:.0f} img/s {} left", describe(recent), lr, tally.images / progress.epoch.seconds,
      console::format_duration(seconds_per_step *
                               static_cast<double>(epochs_ * steps_per_epoch_ - progress.step)));
  if (!is_terminal_)
    return console::line(fmt::format("{}step {}/{} {}", head, done, steps_per_epoch_, figures));

  // A line that wraps cannot be redrawn.
  const int columns = terminal_columns() - 1;
  const int64_t width = std::clamp<int64_t>(columns - std::ssize(head) - std::ssize(figures) - 3, 4, 30);
  const std::string bar(width * done / steps_per_epoch_, '#');
  console::status(fmt::format("{}[{:.<{}}] {}", head, bar, width, figures).substr(0, columns));
}

}  // namespace kiln::train
