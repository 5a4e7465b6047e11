#include "cli/sweep_folder.h"

#include "base/file.h"
#include "base/json.h"
#include "cli/command.h"
#include "report/csv.h"
#include "train/run_folder.h"

namespace kiln::cli {
namespace {

using RunStatus = report::SweepRun::Status;

constexpr const char* kSharedSettings = "sweep.json";
constexpr std::pair<RunStatus, const char*> kMarks[] = {{RunStatus::diverged, "diverged.txt"},
                                                        {RunStatus::failed, "failed.txt"}};

void require_same_sweep(const std::filesystem::path& file, const train::Settings& now) {
  OrderedJson stored;
  try {
    stored = parse_json(read_text(file));
  } catch (const OrderedJson::exception& error) {
    fail("{} is damaged: {}", file.string(), error.what());
  }
  for (const auto& [key, value] : now) {
    require(!stored.contains(key) || stored[key] == parse_json(value),
            "the sweep in --output {} was begun with --{} {}, and its runs cannot be compared with those of "
            "{}; choose another --output",
            file.parent_path().string(), key, stored.contains(key) ? text_of(stored[key]) : "", value);
  }
}

}  // namespace

SweepFolder::SweepFolder(std::filesystem::path path, const train::Settings& shared, int rank)
    : path_(std::move(path)), rank_(rank) {
  namespace fs = std::filesystem;
  // Looked for first: another rank writes them only after the settings.
  const char* taken = nullptr;
  for (const char* name : {"args.json", "report.html", "sweep.csv"})
    taken = fs::exists(path_ / name) ? name : taken;
  if (fs::exists(path_ / kSharedSettings)) {
    require_same_sweep(path_ / kSharedSettings, shared);
    return;
  }
  require(taken == nullptr, "--output {} holds a {} that is not a sweep's; choose another folder",
          path_.string(), taken != nullptr ? taken : "");
  std::error_code error;
  fs::create_directories(path_, error);
  require(!error, "cannot create --output {}: {}", path_.string(), error.message());
  OrderedJson json;
  for (const auto& [key, value] : shared) json[key] = parse_json(value);
  publish(kSharedSettings, json.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n");
}

RunStatus SweepFolder::status(const report::SweepRun& run) const {
  if (train::has_finished(of(run))) return RunStatus::finished;
  for (const auto& [status, file] : kMarks) {
    if (std::filesystem::exists(of(run) / file)) return status;
  }
  return RunStatus::unfinished;
}

void SweepFolder::mark(const report::SweepRun& run, RunStatus status, const std::string& reason) const {
  std::filesystem::create_directories(of(run));
  for (const auto& [marked, file] : kMarks) {
    if (marked == status) {
      write_file(of(run) / file, reason + "\n");
    } else {
      std::filesystem::remove(of(run) / file);
    }
  }
}

// A finished run stays as it is. One that is under way on another rank is left alone.
void SweepFolder::read(std::vector<report::SweepRun>& runs) const {
  for (report::SweepRun& run : runs) {
    if (run.status == RunStatus::finished) continue;
    run.status = status(run);
    const bool has_ended = run.status == RunStatus::finished || run.status == RunStatus::diverged;
    run.record = has_ended && std::filesystem::exists(of(run) / "log.csv") ? report::read_record(of(run))
                                                                           : report::RunRecord();
  }
}

// Another rank may end a run and report between this one's reading and its writing. Whichever writes last
// reads again, and so sees that.
void SweepFolder::report(std::vector<report::SweepRun>& runs) const {
  for (std::string written;;) {
    read(runs);
    std::string table = report::csv_of(report::table_of_runs(runs));
    if (table == written) return;
    publish("sweep.csv", table);
    publish("report.html", report::sweep_page(path_.string(), runs));
    written = std::move(table);
  }
}

// Ranks that write at once must not share a partial file.
void SweepFolder::publish(const char* name, std::string_view bytes) const {
  const std::filesystem::path own = path_ / fmt::format(".{}.{}", name, rank_);
  write_file(own, bytes);
  std::filesystem::rename(own, path_ / name);
}

}  // namespace kiln::cli
