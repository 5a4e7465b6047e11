#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/commands.h"
#include "cli/data_flags.h"
#include "data/class_counts.h"
#include "data/inspect.h"
#include "data/workers.h"

namespace kiln::cli {
namespace {

struct DataCheckFlags {
  data::DatasetOptions dataset;
  PreprocessingFlags preprocessing;
  TaskFlags tasks{TaskFlags::Kinds::model};
  int workers = 0;
  bool json = false;
};

// The usable images of each class, by the name of their split.
using SplitCounts = std::map<std::string, std::vector<int64_t>>;

// Of many classes, only the largest and the smallest.
void print_counts(const data::Classes& classes, const SplitCounts& counts) {
  constexpr size_t kShownAtEachEnd = 15;
  const std::vector<int64_t>& training = counts.at("train");
  std::vector<size_t> order(classes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return training[i]; });
  for (const auto& [split, own] : counts) fmt::print("{:>10}  ", split);
  fmt::print("class\n");
  for (size_t place = 0; place < order.size(); ++place) {
    if (place >= kShownAtEachEnd && place + kShownAtEachEnd < order.size()) {
      if (place == kShownAtEachEnd) fmt::print("{:>10}  --json has all\n", "...");
      continue;
    }
    for (const auto& [split, own] : counts) fmt::print("{:>10}  ", own[order[place]]);
    fmt::print("{}\n", classes[order[place]]);
  }
  if (data::is_skewed(training))
    fmt::print(
        "The classes differ much in size; see --balanced-sampling and --class-weights of 'kiln train'\n");
}

int check(const DataCheckFlags& flags) {
  const std::unique_ptr<Task> task = flags.tasks.make(flags.tasks.name_for_data(flags.dataset.data));
  const data::Dataset dataset = task->open(flags.dataset);
  int64_t usable = 0;
  auto splits = nlohmann::json::object();
  SplitCounts counts;
  auto bad_files = nlohmann::json::array();
  for (const auto& [split, source] :
       {std::pair("train", dataset.train.get()), {"validation", dataset.validation.get()}}) {
    if (source == nullptr) continue;
    const std::vector<data::BadImage> bad = data::find_bad_images(*source, flags.preprocessing.for_decoding(),
                                                                  data::choose_workers(flags.workers));
    std::vector<int64_t>& own = counts[split];
    if (!dataset.classes.empty() && task->traits().class_labels)
      own = data::class_counts(*source, dataset.classes.size());
    for (const auto& [index, reason] : bad) {
      for (const int32_t label : data::classes_of(*source, index)) {
        if (!own.empty()) --own[label];
      }
      bad_files.push_back({{"file", source->name(index)}, {"reason", reason}});
      if (!flags.json) fmt::print("bad: {}: {}\n", source->name(index), reason);
    }
    const int64_t good = source->size() - std::ssize(bad);
    usable += good;
    splits[split] = good;
    if (!flags.json) fmt::print("{}: {} usable images, {} bad\n", split, good, bad.size());
  }

  if (flags.json) {
    const nlohmann::json report{{"images", usable},
                                {"splits", splits},
                                {"classes", dataset.classes},
                                {"counts", counts},
                                {"bad", bad_files}};
    // File names need not be UTF-8.
    fmt::print("{}\n", report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  } else if (dataset.classes.empty()) {
    fmt::print("no labels\n");
  } else {
    fmt::print("{} classes, from '{}' to '{}'\n", dataset.classes.size(), dataset.classes.front(),
               dataset.classes.back());
    if (task->traits().class_labels) print_counts(dataset.classes, counts);
  }
  return 0;
}

}  // namespace

Command data_check_command() {
  const auto flags = std::make_shared<DataCheckFlags>();
  return {.name = "data check",
          .summary = "Decode every image of a dataset, list the bad ones, and count the classes",
          .example = "kiln data check imagenet/",
          .groups = joined({{"Check",
                             {{"--json", &flags->json, "Print the report as JSON"},
                              workers_flag(flags->workers),
                              flags->tasks.choice_flag(),
                              flags->tasks.multi_label_flag()}},
                            dataset_argument(flags->dataset),
                            flags->preprocessing.group()},
                           flags->tasks.groups()),
          .run = [flags] { return check(*flags); }};
}

}  // namespace kiln::cli
