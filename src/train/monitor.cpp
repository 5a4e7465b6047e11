#include "train/monitor.h"

#include "base/file.h"
#include "report/page.h"
#include "report/review.h"
#include "task/contact_sheet.h"

namespace kiln::train {
namespace {

namespace fs = std::filesystem;

report::Summary settings_summary(const report::RunRecord& record) {
  std::string text = report::text_of(record.facts) + "\n";
  for (const auto& [key, json] : record.settings) text += fmt::format("\n{} = {}", key, json);
  report::Summary summary;
  summary.text("settings", text);
  return summary;
}

report::Distribution distribution_of(const NamedHistogram& named) {
  const kernels::Histogram& own = named.histogram;
  const double factor = named.factor;
  return {factor * own.min,
          factor * own.max,
          factor * own.sum,
          factor * factor * own.sum_of_squares,
          {std::begin(own.counts), std::end(own.counts)}};
}

}  // namespace

Monitor::Monitor(const TrainOptions& options, const Device& device, report::RunRecord record,
                 int64_t first_step)
    : options_(options),
      device_(device),
      train_(fs::path(options.output) / "tensorboard/train", first_step),
      validation_(fs::path(options.output) / "tensorboard/val", first_step),
      record_(std::move(record)) {
  if (train_.is_first()) {  // The run comes from another folder, or from before there were events.
    for (const LogRow& row : record_.history) write_epoch(row);
  }
  train_.write(first_step, settings_summary(record_));
}

void Monitor::log_step(int64_t step, LogRow figures) {
  events_.add([this, step, figures = std::move(figures)] {
    report::Summary summary;
    for (const auto& [name, value] : figures) summary.scalar("step/" + name, value);
    if (const std::optional<DeviceUsage> usage = device_.usage()) {
      summary.scalar("gpu/utilization_percent", usage->busy_percent);
      summary.scalar("gpu/memory_gb", 1e-9 * static_cast<double>(usage->memory_bytes));
    }
    train_.write(step, summary);
  });
}

void Monitor::log_histograms(int64_t step, std::vector<NamedHistogram> histograms) {
  events_.add([this, step, histograms = std::move(histograms)] {
    report::Summary summary;
    for (const NamedHistogram& named : histograms) {
      const bool has_finite_values = named.histogram.min <= named.histogram.max;
      if (has_finite_values) summary.histogram(named.name, distribution_of(named));
    }
    train_.write(step, summary);
  });
}

void Monitor::log_tensors(int64_t step, std::vector<TensorFigures> tensors) {
  events_.add([this, step, tensors = std::move(tensors)] {
    report::Summary summary;
    for (const TensorFigures& tensor : tensors) {
      // A tensor of zeros has no ratio.
      if (std::isfinite(tensor.update_ratio))
        summary.scalar("update_ratio/" + tensor.name, tensor.update_ratio);
      summary.scalar("gradient_norm/" + tensor.name, tensor.gradient_norm);
    }
    train_.write(step, summary);
  });
}

void Monitor::log_samples(int64_t step, const data::Batch& batch) {
  constexpr int kSamples = 16;
  const int count = std::min(batch.count(), kSamples);
  events_.add([this, step, sheet = contact_sheet(*options_.task, batch.samples, count)] {
    report::Summary summary;
    summary.image("samples", sheet.view());
    train_.write(step, summary);
  });
}

void Monitor::review(const data::Source& source, std::vector<Finding> findings) {
  pages_.add([this, &source, findings = std::move(findings)] {
    const Task& task = *options_.task;
    review_ =
        report::review(task, task.setup().classes, source, findings, options_.description.preprocessing);
  });
}

void Monitor::log_epoch(LogRow row) {
  events_.add([this, row] { write_epoch(row); });
  pages_.add([this, row = std::move(row)] {
    record_.history.push_back(row);
    write_file(fs::path(options_.output) / "report.html", report::run_page(record_, review_));
  });
}

// train_loss and val_loss are both tagged "loss", so that TensorBoard draws them on one chart.
void Monitor::write_epoch(const LogRow& row) {
  report::Summary of_train;
  report::Summary of_validation;
  for (const auto& [column, value] : row) {
    if (column == "step" || std::isnan(value)) continue;
    const auto after = [&column = column](std::string_view prefix) { return column.substr(prefix.size()); };
    if (column.starts_with("val_")) {
      of_validation.scalar(after("val_"), value);
    } else if (column.starts_with("ema_val_")) {
      of_validation.scalar("ema_" + after("ema_val_"), value);
    } else {
      of_train.scalar(column.starts_with("train_") ? after("train_") : column, value);
    }
  }
  const auto step = static_cast<int64_t>(figure(row, "step"));
  train_.write(step, of_train);
  validation_.write(step, of_validation);
}

}  // namespace kiln::train
