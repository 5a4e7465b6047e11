#include "cli/kernel_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstdio>

#include "base/console.h"
#include "base/file.h"
#include "cli/json.h"
#include "report/csv.h"

namespace kiln::cli {
namespace {

// Every row has every key, with null for what it lacks.
Json json_of(const lab::Row& row, const KernelReport& report) {
  const auto given = [](bool condition, const Json& value) { return condition ? value : Json(); };
  const bool timed = row.time.has_value();
  const lab::Measurement time = row.time.value_or(lab::Measurement{{1, 0}, 0});
  const double bytes_per_second = row.bytes / time.median;
  Json json{
      {"key", row.key()},
      {"kernel", row.kernel},
      {"op", row.label.op},
      {"shape", row.label.shape},
      {"precision", name_of(row.label.precision)},
      {"variant", row.variant},
      {"layer", row.label.layer},
      {"uses", row.label.uses},
      {"launches", row.launches},
      {"correct", row.failure.empty()},
      {"checked_against", row.checked_against},
      {"failure", given(!row.failure.empty(), row.failure)},
      {"seconds", given(timed, time.median)},
      {"spread", given(timed, time.spread)},
      {"noise", given(timed, time.noise)},
      {"samples", time.samples},
      {"throttled_by", given(!time.throttled_by.empty(), time.throttled_by)},
      {"bytes", static_cast<size_t>(row.bytes)},
      {"gb_per_s", given(timed, 1e-9 * bytes_per_second)},
      {"share_of_copy", given(timed, bytes_per_second / report.conditions.copy_bytes_per_second)},
      {"share_of_roof", given(row.roof_seconds.has_value(), row.roof_seconds.value_or(0) / time.median)},
      {"streaming_gb_per_s", given(timed, 1e-9 * row.streaming_bytes_per_second)},
      {"gflop_per_s", given(timed && row.flops > 0, 1e-9 * row.flops / time.median)},
      {"bytes_per_parameter",
       given(row.label.parameters > 0, row.bytes / static_cast<double>(row.label.parameters))},
      {"kiln_speedup", given(row.kiln_speedup.has_value(), row.kiln_speedup.value_or(0))},
      {"copy_gb_per_s", 1e-9 * report.conditions.copy_bytes_per_second},
      {"cache", report.conditions.cache},
      {"device", report.conditions.device}};
  if (report.baseline) {
    const std::optional<Change> change = report.change_of(row);
    json["baseline_ratio"] = change ? Json(change->ratio) : Json();
    json["baseline_noise"] = change ? Json(change->noise) : Json();
    json["change"] = change ? Json(change->verdict()) : Json();
  }
  return json;
}

Cell cell_of(const Json& value) {
  if (value.is_number()) return value.get<double>();
  if (value.is_array()) return fmt::format("{}", fmt::join(value.get<std::vector<std::string>>(), "+"));
  return value.is_null() ? "" : value.is_string() ? value.get<std::string>() : value.dump();
}

std::string remarks(const lab::Row& row, const std::optional<Change>& change) {
  std::vector<std::string> parts;
  if (change && change->verdict() == "unclear") {
    parts.push_back(
        fmt::format("{:.2f}x the baseline's time, but the machine's pace changed too", change->ratio));
  } else if (change && change->verdict() != "same") {
    const bool slower = change->ratio > 1;
    parts.push_back(fmt::format("{:.2f}x {} than the baseline", slower ? change->ratio : 1 / change->ratio,
                                slower ? "SLOWER" : "FASTER"));
  }
  if (row.flops > 0)
    parts.push_back(fmt::format("{:.1f} GFLOP/s", 1e-9 * row.flops / row.time.value().median));
  if (row.label.parameters > 0)
    parts.push_back(
        fmt::format("{:.1f} bytes a parameter", row.bytes / static_cast<double>(row.label.parameters)));
  if (row.kiln_speedup) parts.push_back(fmt::format("{:.2f}x {}'s time", *row.kiln_speedup, row.rival));
  if (const std::string& reason = row.time.value().throttled_by; !reason.empty())
    parts.push_back("THROTTLED by " + reason);
  if (row.launches.size() > 1) parts.push_back(fmt::format("{} launches", row.launches.size()));
  return parts.empty() ? "" : fmt::format("  {}", fmt::join(parts, "; "));
}

}  // namespace

Baseline::Baseline(const std::string& path, double threshold) : path_(path), threshold_(threshold) {
  const std::string text = read_text(path);
  try {
    for (const Json& row : parse_json(text).get<std::vector<Json>>()) {
      conditions_ = {row.at("device"), row.at("cache"), 1e9 * row.at("copy_gb_per_s").get<double>()};
      if (row.at("seconds").is_null()) continue;
      const Before time{row.at("seconds"), row.value("noise", row.at("spread")),
                        row.value("streaming_gb_per_s", 0.0)};
      require(time.seconds > 0 && time.noise >= 0, "--baseline {}: a row has a time of {} and a noise of {}",
              path, time.seconds, time.noise);
      times_[row.at("key")] = time;
    }
  } catch (const Json::exception& error) {
    fail("--baseline {} is not the output of 'kiln bench kernels --json': {}", path, error.what());
  }
  require(!times_.empty(), "--baseline {} holds no times", path);
}

void Baseline::compare_conditions(const RunConditions& now) const {
  if (now.device != conditions_.device || now.cache != conditions_.cache)
    console::warn("{} was measured on {}, with --cache {}", path_, conditions_.device, conditions_.cache);
  if (std::abs(now.copy_bytes_per_second / conditions_.copy_bytes_per_second - 1) > 0.1) {
    console::warn("a copy ran at {:.1f} GB/s for {}, so some changes may be the machine's",
                  1e-9 * conditions_.copy_bytes_per_second, path_);
  }
}

std::optional<Change> Baseline::change_of(const lab::Row& row) const {
  const auto found = times_.find(row.key());
  if (!row.time || found == times_.end()) return std::nullopt;
  const Before& before = found->second;
  const double ratio = row.time->median / before.seconds;
  const double pace =
      before.streaming_gb_per_s > 0 ? 1e-9 * row.streaming_bytes_per_second / before.streaming_gb_per_s : 1;
  return Change{ratio, ratio * pace, threshold_ + std::hypot(before.noise, row.time->noise)};
}

void KernelReport::print_heading() const {
  fmt::print("{:<30}{:<9}{:>12}{:>8}{:>10}{:>9}{:>9}\n", "kernel", "variant", "median, us", "noise", "MB",
             "GB/s", "of roof");
}

void KernelReport::print_case(const std::vector<lab::Row>& rows) const {
  if (rows.empty()) return;
  const lab::CaseLabel& label = rows[0].label;
  const std::string place = label.layer.empty() ? "" : " at " + label.layer;
  const std::string others = label.uses > 1 ? fmt::format(" and {} more", label.uses - 1) : "";
  const std::string evidence = fmt::format("{}", fmt::join(rows[0].checked_against, ", "));
  fmt::print("\n{} {} {}{}{}; checked against {}\n", label.op, label.shape, name_of(label.precision), place,
             others, evidence.empty() ? "nothing but NaN" : evidence);
  for (const lab::Row& row : rows) {
    fmt::print("  {:<27} {:<9}", row.kernel, row.variant);
    if (!row.time) {
      fmt::print("{}\n",
                 row.failure.empty() ? "right; the emulator cannot time it" : "WRONG: " + row.failure);
      continue;
    }
    const double bytes_per_second = row.bytes / row.time->median;
    const std::string share =
        row.roof_seconds ? fmt::format("{:.0f}%", 100 * *row.roof_seconds / row.time->median) : "";
    fmt::print("{:>12.1f}{:>7.1f}%{:>10.2f}{:>9.1f}{:>9}{}\n", 1e6 * row.time->median, 100 * row.time->noise,
               1e-6 * row.bytes, 1e-9 * bytes_per_second, share, remarks(row, change_of(row)));
  }
  std::fflush(stdout);
}

void KernelReport::print_json(const std::vector<lab::Row>& rows) const {
  Json all = Json::array();
  for (const lab::Row& row : rows) all.push_back(json_of(row, *this));
  cli::print_json(all);
}

void KernelReport::print_csv(const std::vector<lab::Row>& rows) const {
  Table table;
  for (const lab::Row& row : rows) {
    const Json json = json_of(row, *this);
    std::vector<Cell>& cells = table.rows.emplace_back();
    for (const auto& item : json.items()) {
      if (&row == rows.data()) table.columns.push_back(item.key());
      cells.push_back(cell_of(item.value()));
    }
  }
  fmt::print("{}", report::csv_of(table));
}

}  // namespace kiln::cli
