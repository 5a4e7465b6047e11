#include "kiln/dataset.h"

#include <algorithm>

#include "base/check.h"
#include "data/class_map.h"
#include "data/classes.h"
#include "data/formats/label_checks.h"
#include "data/layout.h"
#include "data/left_out.h"
#include "data/listed_folder.h"
#include "data/numbering.h"
#include "data/split_notes.h"
#include "data/tagged.h"
#include "data/text.h"
#include "data/warn.h"

namespace kiln::data {
namespace {

std::unique_ptr<Split> read_format(const Location& location, const DatasetOptions& options,
                                   const Classes& known) {
  const Cache cache(options.cache_dir);
  ListOptions of_list = list_options(options, location.rows);
  of_list.known_tags = known;
  switch (location.format) {
    case Format::folder:
      // Folders cannot say that an image has several labels, so a list beside them goes first.
      if (options.multi_label && !location.lists.empty()) return read_list(location.lists[0], of_list);
      return read_listed_folder(location, options, cache);
    case Format::list:
      return read_list(location.paths[0], of_list);
    case Format::idx:
      return read_idx(location.paths[0]);
    case Format::cifar:
      return read_cifar(location.paths);
    case Format::tar:
      return read_tars(location.paths, cache, options.as_is);
    case Format::tfrecord:
      return read_tfrecords(location.paths, cache, options.as_is);
  }
  fail("{} has an unknown format", location.paths[0].string());
}

std::string_view how_to_label(Format format) {
  if (format == Format::tar) return "each image needs a .cls file of the same name";
  if (format == Format::tfrecord) return "each record needs image/class/label, or label";
  if (format == Format::list) return "each path needs a label after it";
  return "it needs class folders, or a list file of 'path label' lines in its place";
}

bool has_labels(const Split& split) { return std::ranges::any_of(split.labels().values, Labels::is_known); }

// All of its images have labels, or none has, unless they are tags. `known` are the classes so far.
std::unique_ptr<Split> read_split(const Location& location, const DatasetOptions& options,
                                  const Classes& known = {}) {
  std::unique_ptr<Split> split = read_format(location, options, known);
  const std::vector<int32_t>& labels = split->labels().values;
  const std::string place = location.paths[0];
  require(std::ranges::count(labels, Labels::kUnreadable) < split->size(), "{} holds no readable images",
          place);
  const auto missing = std::ranges::find(labels, Labels::kMissing);
  if (missing != labels.end() && has_labels(*split) && !options.multi_label)
    fail("{} has no label, though other images have", split->label_origin(missing - labels.begin()));
  if (options.as_is) return split;
  for (const std::string& name : split->labels().names) naming(place, [&] { require_utf8(name); });
  merge_equal_names(split->labels());
  return split;
}

void require_labels(const Split& split, const Location& location, const DatasetOptions& options) {
  require(has_labels(split) || options.allow_unlabelled, "{} has no labels: {}", location.paths[0].string(),
          how_to_label(location.format));
}

ClassMap class_map(const DatasetOptions& options, const Classes& known) {
  if (options.class_file.empty()) return {};
  return options.as_is ? ClassMap{read_class_file(options.class_file)}
                       : read_numbered_class_map(options.class_file, known);
}

// Numbers that nothing else names are those of the class map.
void count_as(const ClassMap& map, Labels& labels) {
  if (labels.legend.empty()) labels.first_number = std::max(labels.first_number, map.first_number);
}

// Years, ids and the like are names, though they look like class numbers.
void refuse_sparse_numbers(const Split& train, const Classes& classes, const DatasetOptions& options) {
  const std::vector<int32_t>& values = train.labels().values;
  const int first = options.label_offset.value_or(train.labels().first_number);
  std::vector<bool> is_used(classes.size());
  for (const int32_t value : values) {
    if (!Labels::is_known(value)) continue;
    // This is refused by its line when it is assigned.
    if (value < first || value - first >= std::ssize(classes)) return;
    is_used[value - first] = true;
  }
  const int64_t used = std::count(is_used.begin(), is_used.end(), true);
  // A few images of ImageNet, under its own numbers, are no mistake.
  if (std::ssize(classes) - used <= std::max<int64_t>(10 * used, 1000)) return;
  const auto largest = std::ranges::max_element(values);
  fail(
      "{}: the label {} would make {} classes, of which only {} have images. If there are that many, add "
      "--num-classes {}; if the numbers are names, give --class-map a file with one on each line",
      train.label_origin(largest - values.begin()), *largest, classes.size(), used, classes.size());
}

// Those of the data itself, where no class file names them.
Classes found_classes(Split& train, const Location& location, const DatasetOptions& options,
                      Paths& left_out) {
  if (options.as_is || (options.multi_label && !train.labels().names.empty()))
    return own_classes(train, options.label_offset);
  for (const std::string& name : drop_empty_classes(train.labels()))
    left_out.push_back(location.paths[0] / name);
  if (train.labels().are_written) refuse_compound_labels(train);
  Classes classes = own_classes(train, options.label_offset);
  // A TFRecord's label is an index by definition.
  if (!train.raw_shape() && location.format != Format::tfrecord && train.labels().names.empty() &&
      train.labels().legend.empty())
    refuse_sparse_numbers(train, classes, options);
  return classes;
}

Classes training_classes(Split& train, const Location& location, const ClassMap& map,
                         const DatasetOptions& options, Paths& left_out) {
  const Labels& labels = train.labels();
  const bool has_names = !options.class_file.empty() || !labels.names.empty() || !labels.legend.empty();
  if (!has_names && options.num_classes) return numbered_classes(*options.num_classes);

  Classes classes =
      options.class_file.empty() ? found_classes(train, location, options, left_out) : map.names;
  const int count = options.num_classes.value_or(static_cast<int>(classes.size()));
  require(count >= std::ssize(classes), "--num-classes is {}, but {} has {} classes", count,
          options.class_file.empty() ? options.data : options.class_file, classes.size());
  while (std::ssize(classes) < count) classes.push_back(std::to_string(classes.size()));
  return classes;
}

// An empty class is often a title line in the class file.
void warn_of_odd_classes(const Source& train, const Classes& classes, const DatasetOptions& options) {
  if (classes.empty()) return;
  if (classes.size() == 1) warn_on_first_rank("{} has only one class, '{}'", options.data, classes[0]);
  if (are_numbered(classes)) return;
  std::vector<bool> is_used(classes.size());
  for (int64_t i = 0; i < train.size(); ++i) {
    if (train.label(i) != kNoLabel) is_used[train.label(i)] = true;
  }
  const auto unused = std::find(is_used.begin(), is_used.end(), false);
  if (unused == is_used.end()) return;
  warn_on_first_rank("{} of {} classes have no training image, such as '{}'",
                     std::count(unused, is_used.end(), false), classes.size(),
                     classes[unused - is_used.begin()]);
}

// A competition's test set comes without labels: flat, or in one folder such as unknown/. Null if so.
std::unique_ptr<Split> read_test_split(const Location& location, const Classes& classes,
                                       const DatasetOptions& options) {
  std::unique_ptr<Split> test;
  try {
    test = read_split(location, options, classes);
  } catch (const NoLabelColumn&) {
    return nullptr;
  }
  const Classes& names = test->labels().names;
  const auto is_its_class = [&](const std::string& name) { return composed(name) == composed(names[0]); };
  const bool has_no_class = names.size() == 1 && std::ranges::none_of(classes, is_its_class);
  return has_labels(*test) && !has_no_class ? std::move(test) : nullptr;
}

// Null if the split is left out.
std::unique_ptr<Split> read_validation(const Location& location, const Split& train, const Classes& classes,
                                       const ClassMap& map, const DatasetOptions& options) {
  const std::string place = location.paths[0];
  const bool is_optional = location.role == Role::test && options.val_data.empty() && !classes.empty();
  std::unique_ptr<Split> split =
      is_optional ? read_test_split(location, classes, options) : read_split(location, options, classes);
  if (!split) {
    warn_on_first_rank("left out {}, a test set without labels", place);
    return nullptr;
  }
  require_labels(*split, location, options);
  require(!classes.empty() || !has_labels(*split), "{} has labels, but the training images have none", place);
  if (!classes.empty() && !has_labels(*split))
    warn_on_first_rank("{} has no labels, so a classifier will refuse it: {}", place,
                       how_to_label(location.format));
  count_as(map, split->labels());
  match_to_classes(*split, location, classes, &train, options);
  return split;
}

void append(Paths& paths, const Paths& more) { paths.insert(paths.end(), more.begin(), more.end()); }

Paths files_of(const Layout& layout) {
  Paths files = layout.main.paths;
  append(files, layout.main.lists);
  if (layout.validation) append(files, files_of({*layout.validation}));
  return files;
}

std::unique_ptr<Source> finished(std::unique_ptr<Source> rows, const Classes& classes,
                                 const DatasetOptions& options) {
  return rows && options.multi_label ? with_tags(std::move(rows), classes.size()) : std::move(rows);
}

ChosenSplit chosen(const Location& location) { return {location.paths[0], location.role}; }

}  // namespace

Dataset open_dataset(const DatasetOptions& options) {
  Layout layout = find_layout(options.data, options);
  if (!options.val_data.empty()) {
    if (layout.validation) append(layout.others, layout.validation->paths);
    const Layout named = find_layout(options.val_data, options);
    layout.validation = named.for_evaluation();
    append(layout.others, named.others);
  }

  std::unique_ptr<Split> train = read_split(layout.main, options);
  require_labels(*train, layout.main, options);
  Labels& labels = train->labels();
  const ClassMap map = class_map(options, labels.names.empty() ? labels.legend : labels.names);
  count_as(map, labels);
  Classes classes = training_classes(*train, layout.main, map, options, layout.others);
  assign_classes(*train, classes, options.label_offset);
  warn_of_odd_classes(*train, classes, options);
  std::unique_ptr<Split> validation =
      layout.validation ? read_validation(*layout.validation, *train, classes, map, options) : nullptr;

  std::vector<const Split*> lists;
  if (layout.main.format == Format::list) lists.push_back(train.get());
  if (validation && layout.validation->format == Format::list) lists.push_back(validation.get());
  report_left_out(layout.others, files_of(layout), lists, options);
  note_validation(chosen(layout.main), validation ? std::optional(chosen(*layout.validation)) : std::nullopt,
                  options.holds_out);
  return {finished(std::move(train), classes, options), finished(std::move(validation), classes, options),
          classes};
}

std::unique_ptr<Source> open_for_evaluation(const DatasetOptions& options, const Classes& classes) {
  const Layout layout = find_layout(options.data, options);
  const Location& location = options.holds_out ? layout.main : layout.for_evaluation();
  std::unique_ptr<Split> split = read_split(location, options, classes);
  require_labels(*split, location, options);
  Classes outputs = classes;
  if (!options.class_file.empty()) {
    ClassMap map = class_map(options, are_numbered(classes) ? split->labels().names : classes);
    count_as(map, split->labels());
    Classes& names = map.names;
    if (are_numbered(classes)) {
      require(names.size() <= classes.size(), "{} has {} classes, but the model has {}", options.class_file,
              names.size(), classes.size());
      outputs = std::move(names);
    } else {
      split->labels().legend = std::move(names);
    }
  }
  match_to_classes(*split, location, outputs, nullptr, options);
  if (layout.validation) console::info("Scoring {}", location.paths[0].string());
  if (!options.allow_unlabelled && !options.holds_out) note_scored(chosen(location));
  return finished(std::move(split), classes, options);
}

Preprocessing default_preprocessing(const Source& source) {
  const std::optional<ImageShape> shape = source.raw_shape();
  if (!shape) return {};
  return {.size = std::min(shape->width, shape->height), .channels = shape->channels, .crop_pct = 1};
}

}  // namespace kiln::data
