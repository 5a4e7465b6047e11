#include "cli/profile_report.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace kiln::cli {
namespace {

// One launch, or several added up.
struct Cost {
  std::string kernel;
  int launches = 0;
  double bytes = 0;
  double flops = 0;
  double seconds = 0;
  double roofline_seconds = 0;

  Cost& add(const lab::ProfiledLaunch& launch, const lab::Ceilings& ceilings) {
    ++launches;
    bytes += static_cast<double>(launch.bytes);
    flops += launch.flops;
    seconds += launch.seconds;
    roofline_seconds += ceilings.seconds(launch.bytes, launch.done_flops);
    return *this;
  }
};

std::vector<Cost> by_kind(const lab::Profile& profile) {
  std::vector<Cost> kinds;
  for (const lab::ProfiledLaunch& launch : profile.launches) {
    const auto kind = std::ranges::find(kinds, launch.kernel, &Cost::kernel);
    (kind != kinds.end() ? *kind : kinds.emplace_back(Cost{launch.kernel})).add(launch, profile.ceilings);
  }
  std::ranges::stable_sort(kinds, std::greater(), &Cost::seconds);
  return kinds;
}

void print_heading(const char* first, const char* second) {
  fmt::print("{:<33} {:<26}{:>11}{:>8}{:>13}{:>9}{:>9}{:>10}\n", first, second, "ms", "share", "roofline ms",
             "reached", "GB/s", "GFLOP/s");
}

void print_cost(const std::string& first, const std::string& second, const Cost& cost, const Cost& total) {
  fmt::print("{:<33} {:<26}{:>11.3f}{:>7.1f}%{:>13.3f}{:>8.0f}%{:>9.1f}{:>10}\n", first, second,
             1e3 * cost.seconds, 100 * cost.seconds / total.seconds, 1e3 * cost.roofline_seconds,
             100 * cost.roofline_seconds / cost.seconds, 1e-9 * cost.bytes / cost.seconds,
             cost.flops > 0 ? fmt::format("{:.1f}", 1e-9 * cost.flops / cost.seconds) : "");
}

Json with_cost(Json row, const Cost& cost) {
  row["kernel"] = cost.kernel;
  row["seconds"] = cost.seconds;
  row["roofline_seconds"] = cost.roofline_seconds;
  row["bytes"] = static_cast<size_t>(cost.bytes);
  row["flops"] = cost.flops;
  return row;
}

}  // namespace

void print_profile(const lab::Profile& profile) {
  const lab::Ceilings& ceilings = profile.ceilings;
  Cost total;
  for (const lab::ProfiledLaunch& launch : profile.launches) total.add(launch, ceilings);

  print_heading("layer", "kernel");
  for (const lab::ProfiledLaunch& launch : profile.launches)
    print_cost(launch.layer, launch.kernel, Cost().add(launch, ceilings), total);
  fmt::print("\n");
  print_heading("kernel", "launches");
  for (const Cost& kind : by_kind(profile))
    print_cost(kind.kernel, std::to_string(kind.launches), kind, total);
  print_cost("all", std::to_string(total.launches), total, total);
  fmt::print("\nThe roofline is this run's: {:.1f} GB/s and {:.1f} GFLOP/s at best.\n",
             1e-9 * ceilings.bytes_per_second, 1e-9 * ceilings.flops_per_second);
}

Json profile_json(const lab::Profile& profile) {
  Json json{{"peak_bytes_per_s", profile.ceilings.bytes_per_second},
            {"peak_flops_per_s", profile.ceilings.flops_per_second}};
  for (const Cost& kind : by_kind(profile))
    json["kinds"].push_back(with_cost({{"launches", kind.launches}}, kind));
  for (const lab::ProfiledLaunch& launch : profile.launches) {
    json["launches"].push_back(
        with_cost({{"layer", launch.layer}}, Cost{launch.kernel}.add(launch, profile.ceilings)));
  }
  return json;
}

std::string trace_events(const lab::Profile& profile, const std::string& device) {
  const auto naming = [](const char* what, size_t track, const std::string& name) {
    return Json{{"ph", "M"}, {"name", what}, {"pid", 1}, {"tid", track}, {"args", {{"name", name}}}};
  };
  constexpr std::array<const char*, kStreams> kTracks{"compute", "comm", "copy", "side"};
  Json events = Json::array({naming("process_name", 1, device)});
  for (size_t track = 0; track < kStreams; ++track)
    events.push_back(naming("thread_name", track + 1, kTracks[track]));
  for (size_t step = 0; step < profile.launches[0].runs.size(); ++step) {
    // A GPU's times are floats, whose rounding can make neighbours overlap, which the format forbids.
    std::array<double, kStreams> track_ends{};
    for (const lab::ProfiledLaunch& launch : profile.launches) {
      const auto track = static_cast<size_t>(launch.stream);
      const double start = std::max(std::round(1e9 * launch.runs[step].start), track_ends[track]);
      const double nanoseconds = std::round(1e9 * launch.runs[step].seconds);
      track_ends[track] = start + nanoseconds + 1;
      events.push_back(
          {{"ph", "X"},
           {"name", launch.kernel},
           {"pid", 1},
           {"tid", track + 1},
           {"ts", start / 1e3},
           {"dur", nanoseconds / 1e3},
           {"args",
            {{"layer", launch.layer},
             {"step", step},
             {"bytes", launch.bytes},
             {"flops", launch.flops},
             {"roofline_us", 1e6 * profile.ceilings.seconds(launch.bytes, launch.done_flops)}}}});
    }
  }
  return text_of({{"traceEvents", events}, {"displayTimeUnit", "ms"}});
}

}  // namespace kiln::cli
