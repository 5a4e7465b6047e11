#include "cli/validation_flags.h"

#include <algorithm>

#include "base/check.h"
#include "base/console.h"
#include "data/class_counts.h"

namespace kiln::cli {

std::vector<Flag> split_flags(data::SplitOptions& options) {
  return {
      {.names = "--val-fraction",
       .target = &options.share,
       .help = "Validate on this share of each class; other validation data is then the test. Data with none "
               "takes 0.1, or 0.2 under 1,000 images, and 0 trains on all",
       .range = {0, 0.99}},
      {"--split-seed", &options.seed, "Of that choice of images", kNotNegative},
      {"--split-by",
       &options.by,
       "Choose them by their files' names, or by their places in the data [name]",
       {},
       {"name", "position"}}};
}

void ValidationFlags::split_by_default(data::Dataset& dataset, int64_t fewest) {
  const int64_t images = dataset.train->size();
  const double share = images < 1000 ? 0.2 : 0.1;
  data::Parting parting = data::part_by_class(*dataset.train, {share, split_.seed, split_.by});
  if (parting.held.empty() || std::ssize(parting.kept) < fewest)
    return console::info("Split:  none, as {}", parting.held.empty()
                                                    ? "no class has two images"
                                                    : "less than a batch would be left to train on");
  console::info(
      "Split:  the data has no validation split, so the run holds out {} of {} images, {:g}% of each class; "
      "--val-fraction 0 trains on all",
      parting.held.size(), images, 100 * share);
  split_.share = share;
  data::hold_out(dataset, std::move(parting));
}

void ValidationFlags::split(data::Dataset& dataset, const Task& task, bool is_new, int64_t fewest) {
  if (is_new && split_.by.empty()) split_.by = "name";
  if (holds_out()) {
    data::Parting parting = data::part_by_class(*dataset.train, split_);
    require(!parting.held.empty(), "--val-fraction holds no image out, since no class of --data has two");
    return data::hold_out(dataset, std::move(parting));
  }
  if (!dataset.validation && is_new && !offers_.is_given("val-fraction") &&
      task.traits().holds_out_by_default)
    split_by_default(dataset, fewest);
  if (!dataset.validation)
    console::info("Note: there is no validation data, so training scores no epoch; --val-data names some");
}

void ValidationFlags::choose_metric(const data::Dataset& dataset, const Task& task) {
  if (!dataset.validation || !task.traits().is_plain_classifier || offers_.is_given("eval-metric")) return;
  const std::string metric = task.scoring().goal_if_skewed;
  if (metric.empty()) return;
  const std::vector<int64_t> counts = data::class_counts(*dataset.validation, dataset.classes.size());
  if (!data::is_skewed(counts)) return;
  offers_.value_of<std::string>("eval-metric") = metric;
  const auto largest = std::ranges::max_element(counts);
  const bool is_balanced = offers_.is_given("balanced-sampling") || offers_.is_given("class-weights");
  console::info("Skew:   '{}' has {} of the {} validation images, so the run takes --eval-metric {}{}",
                dataset.classes[largest - counts.begin()], *largest, dataset.validation->size(), metric,
                is_balanced ? "" : "; --balanced-sampling may help the rare classes");
}

}  // namespace kiln::cli
