#include "cuda/race.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/console.h"

namespace kiln::cuda {

bool Race::has_won(const std::string& name, MakeHeat make) {
  // Timing varies from run to run, and with it would the winner and the rounding.
  if (options_.deterministic) return false;
  if (const auto known = outcomes_.find(name); known != outcomes_.end()) return known->second.won;
  entered_.emplace(name, std::move(make));
  return false;
}

Race::Outcome Race::race(const MakeHeat& make) const {
  try {
    const std::unique_ptr<Heat> heat = make();
    if (!heat->is_right()) return {false, "declined, as its result is not the libraries'"};
    const float own = timer_.milliseconds([&] { heat->run_own(); });
    const float libraries = timer_.milliseconds([&] { heat->run_unfused(); });
    const bool won = own < libraries || options_.any_fused_engine;
    return {won, fmt::format("{:.3g} ms, against {:.3g} ms by the libraries; {}", own, libraries,
                             won ? "used" : "declined, as it is no faster")};
  } catch (const Error& error) {  // Most likely there is no room for its operands.
    cudaGetLastError();           // Or the next launch would be blamed for it.
    check(cudaStreamSynchronize(timer_.stream),
          "try a kernel of kiln's own (--no-own-products and --no-own-depthwise skip them)");
    return {false, fmt::format("declined: {}", error.what())};
  }
}

void Race::run(const TuningLimits& limits) {
  if (options_.deterministic || (options_.tune_seconds == 0 && !limits.ignores_time)) return;
  const std::map<std::string, MakeHeat> entered = std::exchange(entered_, {});
  std::string winners = "\n";
  for (const auto& [name, make] : entered) {
    if ((outcomes_[name] = race(make)).won) winners += name + '\n';
  }
  const std::vector<std::string> all = cluster_.gather(winners);
  int used = 0;
  for (const auto& [name, make] : entered) {
    Outcome& outcome = outcomes_[name];
    const auto lacks_it = [line = '\n' + name + '\n'](const std::string& theirs) {
      return theirs.find(line) == std::string::npos;
    };
    if (outcome.won && std::ranges::any_of(all, lacks_it))
      outcome = {false, "declined, as it lost on another rank"};
    if (options_.explain_engines) console::info("{}: {}", name, outcome.account);
    used += outcome.won ? 1 : 0;
  }
  if (!entered.empty() && !options_.any_fused_engine)
    console::info(
        "{} of kiln's {} own products and depthwise kernels are right and faster than the libraries", used,
        entered.size());
}

std::string Race::describe() const {
  std::string text;
  for (const auto& [name, outcome] : outcomes_) text += fmt::format("{}: {}\n", name, outcome.account);
  return text;
}

}  // namespace kiln::cuda
