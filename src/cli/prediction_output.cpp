#include "cli/prediction_output.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/console.h"
#include "base/json.h"
#include "cli/execution_flags.h"
#include "cli/output_file.h"
#include "report/csv.h"

namespace kiln::cli {
namespace {

// NumPy itself pads such a header to 128 bytes. The longer one tells kiln's files from the user's own.
constexpr size_t kNpyHeaderBytes = 256;
constexpr std::string_view kNpyStart("\x93NUMPY\x01\x00\xF6\x00", 10);

std::string npy_header(int64_t rows, size_t columns) {
  std::string header = fmt::format("{}{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}",
                                   kNpyStart, rows, columns);
  header.resize(kNpyHeaderBytes - 1, ' ');
  return header + '\n';
}

std::vector<std::string> first_columns(const Task& task) {
  std::vector<std::string> columns{"file", "index", "label", "probability", "error"};
  if (task.traits().is_multi_label) columns.emplace_back("labels");
  return columns;
}

// Into a line that is one JSON object. The library would print each float as a double, to 17 digits.
void add_numbers(std::string& line, const char* key, std::span<const float> values) {
  line.insert(line.size() - 1, fmt::format(R"(,"{}":[{}])", key, fmt::join(values, ",")));
}

}  // namespace

std::vector<Flag> PredictionFormats::flags() {
  return {
      json_flag(json),
      {"--csv", &csv, "Write a table, with a row for each image, to this file"},
      {"--all-probabilities", &all_probabilities, "Add every class's probability to the table or the JSON"},
      {"--features", &features, "Add the vector before the classifier to the JSON"},
      {"--features-npy", &npy,
       "Write those vectors to this NumPy file, a row for each image; or --features FILE.npy"}};
}

void PredictionFormats::check(const Task& task) const {
  if ((all_probabilities || needs_features()) && !task.traits().is_plain_classifier)
    throw UsageError(fmt::format("--features and --all-probabilities need a classifier, and the task is {}",
                                 task.setup().task));
  if (!csv.empty() && !task.traits().class_labels)
    throw UsageError(fmt::format("--csv: the findings of the task {} make no table of classes; use --json",
                                 task.setup().task));
  if (is_same_file(csv, npy)) throw UsageError("--csv and --features-npy name the same file");
  check_output("--csv", csv, {".csv", "file,index,label,probability,error"});
  check_output("--features-npy", npy, {".npy", std::string(kNpyStart)});
}

PredictionOutput::PredictionOutput(const PredictionFormats& formats, const Task& task, int64_t images,
                                   size_t feature_count)
    : formats_(formats),
      task_(task),
      is_json_(formats.json || formats.features || (formats.all_probabilities && formats.csv.empty())),
      no_features_(feature_count, NAN) {
  if (!formats.npy.empty()) npy_.emplace(formats.npy).write(npy_header(images, feature_count));
  if (formats.csv.empty()) return;
  Table header{first_columns(task)};
  if (formats.all_probabilities) {
    for (const std::string& name : task.setup().classes) header.columns.push_back("p_" + name);
  }
  csv_.emplace(formats.csv).write(report::csv_of(header));
}

std::vector<float> PredictionOutput::probabilities_of(const train::Prediction& prediction) const {
  std::vector<float> values = prediction.logits;
  if (task_.traits().is_multi_label) {
    for (float& value : values) value = 1 / (1 + std::exp(-value));
  } else if (!values.empty()) {
    const float largest = std::ranges::max(values);
    for (float& value : values) value = std::exp(value - largest);
    const auto total = static_cast<float>(std::accumulate(values.begin(), values.end(), 0.0));
    for (float& value : values) value /= total;
  }
  return values;
}

std::string PredictionOutput::line_of(const std::string& file, const train::Prediction& prediction) const {
  if (!prediction.fault.empty()) {
    if (!is_json_) return fmt::format("{}\n  bad image: {}", file, prediction.fault);
    OrderedJson line{{"file", file}, {"error", prediction.fault}};
    if (task_.traits().is_plain_classifier) line["top"] = OrderedJson::array();
    return text_of(line);
  }
  std::string line = task_.describe(prediction.finding, file, is_json_);
  if (is_json_ && formats_.all_probabilities)
    add_numbers(line, "probabilities", probabilities_of(prediction));
  if (formats_.features) add_numbers(line, "features", prediction.features);
  return line;
}

std::vector<Cell> PredictionOutput::row_of(const std::string& file,
                                           const train::Prediction& prediction) const {
  const data::Classes& classes = task_.setup().classes;
  const std::vector<float> probabilities = probabilities_of(prediction);
  std::optional<ClassGuess> guess;
  if (!probabilities.empty()) {
    const auto best =
        static_cast<int32_t>(std::ranges::max_element(prediction.logits) - prediction.logits.begin());
    guess = {best, probabilities[best]};
  } else if (prediction.fault.empty()) {
    guess = task_.guess(prediction.finding);
  }
  std::vector<Cell> row{file, "", "", "", prediction.fault};
  if (guess)
    row = {file, static_cast<double>(guess->index), classes.at(guess->index), guess->probability, ""};
  if (task_.traits().is_multi_label) {
    std::vector<std::string_view> labels;
    for (size_t i = 0; i < probabilities.size(); ++i) {
      if (prediction.logits[i] >= 0) labels.emplace_back(classes[i]);
    }
    row.emplace_back(fmt::to_string(fmt::join(labels, ";")));
  }
  for (size_t i = 0; formats_.all_probabilities && i < classes.size(); ++i)
    row.emplace_back(probabilities.empty() ? NAN : double{probabilities[i]});
  return row;
}

void PredictionOutput::write(const std::string& file, const train::Prediction& prediction) {
  const std::string line = line_of(file, prediction);  // It also refuses an output that is not finite.
  if (is_json_ || (!csv_ && !npy_)) {
    console::clear_status_for_output();
    fmt::print("{}\n", line);
  }
  if (csv_) csv_->write(report::csv_line(row_of(file, prediction)));
  if (!npy_) return;
  const std::vector<float>& features = prediction.fault.empty() ? prediction.features : no_features_;
  npy_->write({reinterpret_cast<const char*>(features.data()), features.size() * sizeof(float)});
}

void PredictionOutput::commit() {
  if (csv_) csv_->commit();
  if (npy_) npy_->commit();
}

}  // namespace kiln::cli
