#include "base/console.h"
#include "cli/commands.h"
#include "cli/duration.h"
#include "cli/sweep_folder.h"
#include "cli/sweep_grid.h"
#include "comm/launcher.h"
#include "comm/world.h"
#include "train/resumption.h"
#include "train/train.h"

namespace kiln::cli {
namespace {

using report::SweepRun;

train::Settings settings_of_combination(std::span<const Flag> flags) {
  train::Settings settings = train::comparable_settings(train::settings_of(flags));
  for (const char* key : {"vary", "seeds", "seed"}) settings.erase(key);
  return settings;
}

struct SweepFlags {
  std::vector<std::string> varied;
  int seeds = 1;

  FlagGroup group() {
    return {
        "Sweep",
        {{"--vary", &varied,
          "FLAG=A,B,... for any flag below, or with ; between values that hold commas; repeatable"},
         {"--seeds", &seeds, "Runs of each combination, with seeds that count up from --seed", {1, 1000}}}};
  }
};

// What the sweep's own command line held.
struct SweepRequest {
  SweepFlags flags;
  Command train = train_command();  // Parsed into, and never run.
  std::vector<std::string> words;
};

class Sweep {
 public:
  explicit Sweep(const SweepRequest& request)
      : request_(request),
        flags_(flags_of(request.train)),
        settings_(train::settings_of(flags_)),
        runs_(
            sweep_grid(request.flags.varied, flags_, std::stoll(settings_.at("seed")), request.flags.seeds)) {
    if (!text("resume").empty()) throw UsageError("--resume: a sweep resumes by itself, from its --output");
    // A mistake in the last run's flags must not wait for the others to be trained.
    for (size_t i = 0; i < runs_.size(); i += request.flags.seeds) {
      with_command(runs_[i], false, [&](const Command& command) {
        require_lists_as_varied(runs_[i].variation, flags_of(command));
        combinations_.push_back(settings_of_combination(flags_of(command)));
        command.check();
      });
    }
  }

  int run() {
    const SweepFolder folder(text("output"), task_.rank);
    for (size_t i = 0; i < runs_.size(); ++i) folder.require_same(runs_[i], settings_of(i));
    const train::StopRequest stop(time_limit_);
    train::StopRequest::defer();
    work_alone();
    for (size_t i = task_.rank; i < runs_.size(); i += task_.count) {
      if (folder.status(runs_[i]) == SweepRun::Status::failed)
        folder.mark(runs_[i], SweepRun::Status::unfinished);
    }
    folder.report(runs_);
    if (task_.rank == 0) tell_of_earlier_runs(folder);
    // A seed at a time, so that a sweep which is cut short has tried every combination.
    for (int seed = 0; seed < request_.flags.seeds; ++seed) {
      for (size_t i = seed; i < runs_.size() && !stop(); i += request_.flags.seeds) {
        if (static_cast<int>(i % task_.count) != task_.rank ||
            runs_[i].status != SweepRun::Status::unfinished)
          continue;
        train(folder, i);
        folder.report(runs_);
      }
    }
    return conclude(stop());
  }

 private:
  std::string text(const char* key) const { return train::text_setting(settings_, key); }

  const train::Settings& settings_of(size_t run) const { return combinations_[run / request_.flags.seeds]; }

  void tell_of_earlier_runs(const SweepFolder& folder) const {
    int finished = 0;
    int stale = 0;
    for (const SweepRun& run : runs_) {
      if (run.status != SweepRun::Status::finished) continue;
      ++finished;
      stale += folder.is_from_another_build(run) ? 1 : 0;
    }
    if (finished > 0)
      console::info("{} run(s) had finished already; to train one again, remove its folder", finished);
    if (stale > 0)
      console::warn(
          "{} of those were trained by another build of this program, and show no change to its code", stale);
    if (const int64_t others = folder.count_besides(runs_); others > 0)
      console::warn("the results leave out {} finished run(s) that --vary and --seeds do not name", others);
  }

  // A run takes the sweep's own words, and then those that override them.
  void with_command(const SweepRun& run, bool resumes, const std::function<void(const Command&)>& use) const {
    std::vector<std::string> words{"kiln", "train"};
    words.insert(words.end(), request_.words.begin(), request_.words.end());
    std::ranges::move(words_for(run.variation, flags_), std::back_inserter(words));
    words.push_back(fmt::format("--seed={}", run.seed));
    words.push_back("--output=" + (std::filesystem::path(text("output")) / run.folder).string());
    if (time_limit_ > 0)
      words.push_back(fmt::format("--time-limit={:.3f}", std::max(1e-3, time_limit_ - running_.seconds())));
    std::vector<const char*> argv(words.size());
    std::ranges::transform(words, argv.begin(), &std::string::c_str);

    SweepFlags ignored;
    Command command = train_command();
    command.groups.push_back(ignored.group());
    if (!resumes) command.inherited = {};
    use(*parse({&command, 1}, static_cast<int>(argv.size()), argv.data()));
  }

  void train(const SweepFolder& folder, size_t index) {
    const SweepRun& run = runs_[index];
    const std::string name = fmt::format("Run {} of {} ({}, seed {})", index + 1, runs_.size(),
                                         report::describe(run.variation), run.seed);
    console::line(task_.count > 1 ? fmt::format("{} on rank {}", name, task_.rank) : name);
    folder.begin(run, settings_of(index));
    try {
      with_command(run, true, [](const Command& command) { command.run(); });
    } catch (const train::Diverged& error) {
      folder.mark(run, SweepRun::Status::diverged, error.what());
      console::line(name + " diverged; the sweep goes on");
    } catch (const Error& error) {
      folder.mark(run, SweepRun::Status::failed, error.what());
      console::error(fmt::format("{} failed: {}", name, error.what()));
    }
    train::StopRequest::defer();
  }

  int conclude(bool stopped) const {
    const auto left = std::ranges::count(runs_, SweepRun::Status::unfinished, &SweepRun::status);
    if (stopped && left > 0) console::info("Stopped with {} run(s) to go; the same command resumes", left);
    const report::SweepGroup best = ranked_groups(runs_)[0];
    if (const std::string doubt = report::why_not_comparable(runs_); left == 0 && !doubt.empty())
      console::warn("{}", doubt);
    const auto diverged = std::ranges::count(runs_, SweepRun::Status::diverged, &SweepRun::status);
    if (left == 0 && best.finished.empty()) {
      console::line(
          fmt::format("No run finished, and {} diverged; see {}/report.html", diverged, text("output")));
    } else if (left == 0) {
      console::line(fmt::format(
          "{}, with a {} of {}{}; see {}/report.html",
          best.variation.empty() ? "The runs are done" : "The best is " + report::describe(best.variation),
          best.finished[0]->goal().column, describe(best.best),
          std::isnan(best.test.mean) ? "" : " and a test score of " + describe(best.test), text("output")));
    }
    const auto failures = std::ranges::count(runs_, SweepRun::Status::failed, &SweepRun::status);
    // A launcher ends the other ranks when one fails, so only the last to finish tells of it.
    if (failures == 0 || (task_.count > 1 && left > 0)) return 0;
    console::error(fmt::format("{} run(s) failed; the same command tries them again", failures));
    return 1;
  }

  const SweepRequest& request_;
  std::vector<Flag> flags_;
  train::Settings settings_;
  std::vector<SweepRun> runs_;
  std::vector<train::Settings> combinations_;
  double time_limit_ = text("time-limit").empty() ? 0 : parse_duration(text("time-limit"), "--time-limit");
  Stopwatch running_;
  LaunchedTask task_ = launched_task();
};

}  // namespace

Command sweep_command() {
  const auto request = std::make_shared<SweepRequest>();
  std::vector<FlagGroup> groups = request->train.groups;
  for (FlagGroup& group : groups) {
    std::erase_if(group.flags,
                  [](const Flag& flag) { return key_of(flag) == "experiment"; });  // It names its runs.
    for (Flag& flag : group.flags) {
      flag.required = key_of(flag) == "output";  // The others may be varied.
      if (flag.required) flag.help = "Folder of the sweep; one that holds a sweep is resumed";
    }
  }
  groups.insert(groups.begin(), request->flags.group());
  return {.name = "sweep",
          .summary = "Train every combination of some flags, over seeds, and compare the runs",
          .example =
              "kiln sweep --config quickstart --vary opt=adamw,muon --vary lr=0.003,0.01 --seeds 3 --output "
              "runs/rules",
          .groups = groups,
          .run = [request] { return Sweep(*request).run(); },
          .reads_config = true,
          .built_in_configs = request->train.built_in_configs,
          .translate =
              [request](const std::vector<std::string>& words) {
                request->words = words;
                return request->train.translate(words);
              },
          .equivalents = request->train.equivalents};
}

}  // namespace kiln::cli
