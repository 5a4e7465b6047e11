#include <fmt/core.h>

#include <memory>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/data_flags.h"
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

int check(const DataCheckFlags& flags) {
  const data::Dataset dataset =
      flags.tasks.make(flags.tasks.name_for_data(flags.dataset.data))->open(flags.dataset);
  int64_t usable = 0;
  auto splits = nlohmann::json::object();
  auto bad_files = nlohmann::json::array();
  for (const auto& [split, source] :
       {std::pair("train", dataset.train.get()), {"validation", dataset.validation.get()}}) {
    if (source == nullptr) continue;
    const std::vector<data::BadImage> bad = data::find_bad_images(*source, flags.preprocessing.for_decoding(),
                                                                  data::choose_workers(flags.workers));
    for (const auto& [index, reason] : bad) {
      bad_files.push_back({{"file", source->name(index)}, {"reason", reason}});
      if (!flags.json) fmt::print("bad: {}: {}\n", source->name(index), reason);
    }
    const int64_t good = source->size() - std::ssize(bad);
    usable += good;
    splits[split] = good;
    if (!flags.json) fmt::print("{}: {} usable images, {} bad\n", split, good, bad.size());
  }

  if (flags.json) {
    const nlohmann::json report{
        {"images", usable}, {"splits", splits}, {"classes", dataset.classes}, {"bad", bad_files}};
    // File names need not be UTF-8.
    fmt::print("{}\n", report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  } else if (dataset.classes.empty()) {
    fmt::print("no labels\n");
  } else {
    fmt::print("{} classes, from '{}' to '{}'\n", dataset.classes.size(), dataset.classes.front(),
               dataset.classes.back());
  }
  return 0;
}

}  // namespace

Command data_check_command() {
  const auto flags = std::make_shared<DataCheckFlags>();
  return {.name = "data check",
          .summary = "Decode every image of a dataset and list the bad ones",
          .example = "kiln data check imagenet/",
          .groups = joined({{"Check",
                             {{"--json", &flags->json, "Print the report as JSON"},
                              workers_flag(flags->workers),
                              flags->tasks.choice_flag()}},
                            dataset_argument(flags->dataset),
                            flags->preprocessing.group()},
                           flags->tasks.groups()),
          .run = [flags] { return check(*flags); }};
}

}  // namespace kiln::cli
