#include <algorithm>
#include <cstdio>

#include "base/check.h"
#include "cli/commands.h"
#include "cli/execution_flags.h"
#include "comm/world.h"
#include "harness/cases.h"
#include "step/devices.h"

namespace kiln::cli {
namespace {

struct SelftestFlags {
  std::string device = "auto";
  std::string filter;
  bool no_fast_path = false;
  DeviceOptions fast_path = harness::fast_path_options();
  double timeout_seconds = kDefaultTimeoutSeconds;
};

constexpr const char* kOneCardCannotShow =
    "\nOne card runs NCCL's kernel, in stream order and in a graph. It cannot show transports, algorithms,\n"
    "sums across ranks, overlap or timeouts: for those, run 'kiln selftest' under mpirun on two cards or "
    "more.";

struct Outcome {
  std::string cell;
  std::string failure = "";
};

Outcome attempt(const harness::Check& check, Device& device, Cluster& cluster) {
  try {
    device.require_precision(check.precision);
  } catch (const Error&) {
    return {"unsupported"};
  }
  try {
    const double error = check.run(device, cluster);
    if (check.accepts(error)) return {fmt::format("ok {:.0e}", error)};
    return {fmt::format("FAIL {:.0e}", error),
            fmt::format("error {:.3g}, over the tolerance of {:.3g}", error, check.tolerance)};
  } catch (const harness::NothingToCheck& lack) {
    return {lack.what()};
  } catch (const Error& error) {
    // A rank that left a check half-way is out of step with the others' collectives.
    if (cluster.size() > 1) fail("{} in {}: {}", check.name, name_of(check.precision), error.what());
    return {"FAIL", error.what()};
  }
}

// The first failure on any rank, or this rank's pass.
Outcome across_ranks(const Outcome& own, Cluster& cluster) {
  const std::vector<std::string> failures = cluster.gather(own.failure);
  for (size_t rank = 1; rank < failures.size() && own.failure.empty(); ++rank) {
    if (!failures[rank].empty()) return {"FAIL", fmt::format("on rank {}: {}", rank, failures[rank])};
  }
  return own;
}

int run_selftest(const SelftestFlags& flags) {
  std::vector<harness::Check> checks = checks_of(harness::all_cases());
  // They take longest, so they come last.
  const auto fast = std::ranges::stable_partition(checks, std::not_fn(&harness::Check::on_fast_path));
  if (flags.no_fast_path) checks.erase(fast.begin(), fast.end());
  std::erase_if(checks, [&](const harness::Check& check) {
    return check.name.find(flags.filter) == std::string::npos;
  });
  if (checks.empty()) throw UsageError(fmt::format("--filter {} matches no check", flags.filter));
  Cluster& cluster = world(flags.timeout_seconds);
  const std::unique_ptr<Device> device = open_device(flags.device, harness::device_options(), cluster);
  const std::unique_ptr<Device> tuned = std::ranges::any_of(checks, &harness::Check::on_fast_path)
                                            ? open_device(device->kind(), flags.fast_path, cluster)
                                            : nullptr;
  const auto print = [&](const std::string& line) {
    if (cluster.is_root()) fmt::print("{}\n", line);
    std::fflush(stdout);  // A crash must not take the rows before it along.
  };
  print(fmt::format("kiln " KILN_VERSION " on {}; {} rank(s)\n", device->description(), cluster.size()));
  print(fmt::format("| {:<34}| {:<12}| {:<12}| {:<12}|\n|{:-<35}|{:-<13}|{:-<13}|{:-<13}|",
                    "check (relative error)", "fp32", "bf16", "fp16", "", "", "", ""));

  std::vector<std::string> failures;
  for (auto row = checks.begin(); row != checks.end();) {
    const auto end = std::stable_partition(
        row, checks.end(), [name = row->name](const auto& check) { return check.name == name; });
    std::array<std::string, std::size(kPrecisions)> cells;
    for (auto check = row; check != end; ++check) {
      const Outcome outcome =
          across_ranks(attempt(*check, check->on_fast_path ? *tuned : *device, cluster), cluster);
      cells[static_cast<int>(check->precision)] = outcome.cell;
      if (!outcome.failure.empty())
        failures.push_back(
            fmt::format("{} in {}: {}", check->name, name_of(check->precision), outcome.failure));
    }
    print(fmt::format("| {:<34}| {:<12}| {:<12}| {:<12}|", row->name, cells[0], cells[1], cells[2]));
    row = end;
  }
  if (const std::string engines = tuned ? tuned->describe_fused_engines() : ""; !engines.empty())
    print("\ncuDNN's fused engines, taken here whenever they are right, however slow:\n" + engines);
  if (device->kind() == "cuda" && cluster.size() == 1) print(kOneCardCannotShow);
  print(fmt::format("\nThe checks ran {}.\n{} of {} checks failed", where_it_ran(*device), failures.size(),
                    checks.size()));
  std::ranges::for_each(failures, print);
  return failures.empty() ? 0 : 1;
}

}  // namespace

Command selftest_command() {
  const auto flags = std::make_shared<SelftestFlags>();
  return {.name = "selftest",
          .summary = "Check every kernel, library call and collective on this host's device",
          .example = "kiln selftest --device cuda",
          .groups = {{"Checks",
                      {device_flag(flags->device),
                       {"--filter", &flags->filter, "Run the checks whose name holds this text"},
                       {"--no-fast-path", &flags->no_fast_path, "Leave out the fused engines and ResNet-50"},
                       tune_seconds_flag(flags->fast_path.tune_seconds),
                       explain_engines_flag(flags->fast_path.explain_engines),
                       timeout_flag(flags->timeout_seconds)}}},
          .run = [flags] { return run_selftest(*flags); }};
}

}  // namespace kiln::cli
