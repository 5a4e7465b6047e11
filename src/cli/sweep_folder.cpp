#include "cli/sweep_folder.h"

#include <set>

#include "base/checksum.h"
#include "base/file.h"
#include "base/json.h"
#include "cli/command.h"
#include "report/csv.h"
#include "train/run_folder.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;
using RunStatus = report::SweepRun::Status;

constexpr const char* kFlagsFolder = "flags";
constexpr std::pair<RunStatus, const char*> kMarks[] = {{RunStatus::diverged, "diverged.txt"},
                                                        {RunStatus::failed, "failed.txt"}};

uint32_t checksum_of_this_program() {
  const std::string bytes = read_file("/proc/self/exe");
  return checksum(std::as_bytes(std::span(bytes)));
}

// Empty for a run that has not begun.
OrderedJson read_flags(const fs::path& file) {
  try {
    return fs::exists(file) ? parse_json(read_text(file)) : OrderedJson::object();
  } catch (const OrderedJson::exception& error) {
    fail("{} is damaged: {}", file.string(), error.what());
  }
}

std::string as_given(const OrderedJson& value) { return value.is_null() ? "left out" : text_of(value); }

}  // namespace

SweepFolder::SweepFolder(fs::path path, int rank)
    : path_(std::move(path)), rank_(rank), program_(checksum_of_this_program()) {
  // Another rank makes the flags' folder before these, so that is looked for last.
  for (const char* name : {"args.json", "report.html", "sweep.csv"}) {
    require(!fs::exists(path_ / name) || fs::exists(path_ / kFlagsFolder),
            "--output {} holds a {} that is not a sweep's; choose another folder", path_.string(), name);
  }
  std::error_code error;
  fs::create_directories(path_ / kFlagsFolder, error);
  require(!error, "cannot create --output {}: {}", path_.string(), error.message());
}

fs::path SweepFolder::flags_of(const report::SweepRun& run) const {
  return path_ / kFlagsFolder / (run.folder + ".json");
}

// A run that has trained nothing may change, as when a flag was mistyped.
void SweepFolder::require_same(const report::SweepRun& run, const train::Settings& settings) const {
  if (!fs::exists(of(run) / train::kLastCheckpoint) && status(run) != RunStatus::finished &&
      status(run) != RunStatus::diverged)
    return;
  const OrderedJson stored = read_flags(flags_of(run));
  for (const auto& [key, value] : settings) {
    if (!stored.contains(key) || stored[key] == parse_json(value)) continue;
    fail(
        "{} was trained with --{} {}, and cannot be compared with runs that have it {}; choose another "
        "--output",
        of(run).string(), key, as_given(stored[key]), as_given(parse_json(value)));
  }
}

void SweepFolder::begin(const report::SweepRun& run, const train::Settings& settings) const {
  OrderedJson json{{"program", program_}};
  for (const auto& [key, value] : settings) json[key] = parse_json(value);
  publish(flags_of(run), json.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n");
}

bool SweepFolder::is_from_another_build(const report::SweepRun& run) const {
  return read_flags(flags_of(run)).value("program", program_) != program_;
}

int64_t SweepFolder::count_besides(std::span<const report::SweepRun> runs) const {
  std::set<fs::path> own;
  for (const report::SweepRun& run : runs) own.insert(of(run));
  return std::ranges::count_if(fs::directory_iterator(path_), [&](const fs::directory_entry& entry) {
    return entry.is_directory() && !own.contains(entry.path()) && train::has_finished(entry.path());
  });
}

RunStatus SweepFolder::status(const report::SweepRun& run) const {
  if (train::has_finished(of(run))) return RunStatus::finished;
  for (const auto& [status, file] : kMarks) {
    if (fs::exists(of(run) / file)) return status;
  }
  return RunStatus::unfinished;
}

void SweepFolder::mark(const report::SweepRun& run, RunStatus status, const std::string& reason) const {
  fs::create_directories(of(run));
  for (const auto& [marked, file] : kMarks) {
    if (marked == status) {
      write_file(of(run) / file, reason + "\n");
    } else {
      fs::remove(of(run) / file);
    }
  }
}

// A finished run stays as it is. One that is under way on another rank is left alone.
void SweepFolder::read(std::vector<report::SweepRun>& runs) const {
  for (report::SweepRun& run : runs) {
    if (run.status == RunStatus::finished) continue;
    run.status = status(run);
    const bool has_ended = run.status == RunStatus::finished || run.status == RunStatus::diverged;
    run.record =
        has_ended && fs::exists(of(run) / "log.csv") ? report::read_record(of(run)) : report::RunRecord();
  }
}

// Another rank may end a run and report between this one's reading and its writing. Whichever writes last
// reads again, and so sees that.
void SweepFolder::report(std::vector<report::SweepRun>& runs) const {
  for (std::string written;;) {
    read(runs);
    std::string table = report::csv_of(report::table_of_runs(runs));
    if (table == written) return;
    publish(path_ / "sweep.csv", table);
    publish(path_ / "report.html", report::sweep_page(path_.string(), runs));
    written = std::move(table);
  }
}

// Ranks that write at once must not share a partial file.
void SweepFolder::publish(const fs::path& file, std::string_view bytes) const {
  const fs::path own = path_ / fmt::format(".partial.{}", rank_);
  write_file(own, bytes);
  fs::rename(own, file);
}

}  // namespace kiln::cli
