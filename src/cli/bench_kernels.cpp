#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>

#include "base/console.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/execution_flags.h"
#include "cli/kernel_report.h"
#include "cli/output_file.h"
#include "comm/world.h"
#include "harness/cases.h"
#include "lab/roofline.h"
#include "step/devices.h"
#include "step/name_pattern.h"

namespace kiln::cli {
namespace {

using Words = std::vector<std::string>;

struct BenchKernelsFlags {
  std::string filter;
  Words models, shapes, precisions, variants;
  std::vector<double> batches;
  SizeFlags image_size;
  std::string device = "auto";
  int threads = 0;
  std::string cache = "cold";
  int samples = 0;
  bool json = false;
  bool csv = false;
  std::string plot;
  std::string baseline;
  double threshold = 5;
  bool fail_if_slower = false;
};

Words split(const std::string& text, char separator) {
  Words parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

// The distinct values of a flag that may be repeated or hold commas.
Words listed(const char* flag, const Words& given, const Words& choices = {}) {
  Words values;
  for (const std::string& text : given) {
    for (const std::string& value : split(text, ',')) {
      if (!choices.empty() && std::ranges::count(choices, value) == 0)
        throw UsageError(fmt::format("{} takes {}, not '{}'", flag, fmt::join(choices, ", "), value));
      if (std::ranges::count(values, value) == 0) values.push_back(value);
    }
  }
  return values;
}

Shape parse_shape(const std::string& text) {
  Shape shape;
  double count = 1;
  for (const std::string& part : split(text, 'x')) {
    int64_t& extent = shape.emplace_back();
    const char* end = part.data() + part.size();
    if (std::from_chars(part.data(), end, extent).ptr != end || extent < 1)
      throw UsageError(fmt::format("--shape takes extents such as 32x56x56x64, not '{}'", text));
    count *= static_cast<double>(extent);
  }
  if (count >= 0x1p31) throw UsageError(fmt::format("--shape {} has 2^31 elements or more", text));
  return shape;
}

lab::BenchOptions bench_options(const BenchKernelsFlags& flags, bool on_gpu) {
  lab::BenchOptions options{.models = listed("--model", flags.models),
                            .batches = {on_gpu ? 128 : 8},
                            .image_size = flags.image_size.size()};
  flags.image_size.warn_of_idle_flags();
  if (flags.image_size.channels() == 1) throw UsageError("--input-size: the models here take 3 channels");
  for (const std::string& shape : listed("--shape", flags.shapes))
    options.shapes.push_back(parse_shape(shape));
  if (!flags.batches.empty()) options.batches.assign(flags.batches.begin(), flags.batches.end());
  for (const double batch : flags.batches) {
    if (batch != std::floor(batch))
      throw UsageError(fmt::format("--batch-size takes whole numbers, not {}", batch));
  }
  options.selects = matching(flags.filter, "--filter");
  return options;
}

class KernelBench {
 public:
  explicit KernelBench(const BenchKernelsFlags& flags) : flags_(flags) {
    if (!flags.baseline.empty()) report_.baseline.emplace(flags.baseline, flags.threshold / 100);
    check_output("--plot", flags.plot, {".svg", "<desc>kiln roofline</desc>"});
    if (!flags.plot.empty()) plot_.emplace(flags.plot);
    if (!flags.variants.empty()) {
      const Words variants = listed("--variant", flags.variants, {lab::kKiln, lab::kUnfused, lab::kCudnn});
      lab_.variants = {variants.begin(), variants.end()};
    }
    for (const std::string& name : listed("--precision", flags.precisions, {"fp32", "bf16", "fp16"}))
      precisions_.push_back(parse_precision(name).value());
    if (precisions_.empty()) precisions_ = {device_->usual_precision()};
    for (const DType precision : precisions_) device_->require_precision(precision);
  }

  int run() {
    report_.conditions = {device_->description(), flags_.cache, timer_.copy_bandwidth()};
    const std::string summary = fmt::format("{}; {} cache; a copy moves {:.1f} GB/s", device_->description(),
                                            flags_.cache, 1e-9 * report_.conditions.copy_bytes_per_second);
    console::info("Device: {}", summary);
    if (report_.baseline) report_.baseline->compare_conditions(report_.conditions);
    for (const DType precision : precisions_) time_cases(precision);
    if (rows_.empty()) {
      throw UsageError(fmt::format(
          "nothing to time: --filter '{}' and --variant select no kernel{}", flags_.filter,
          options_.models.empty() && options_.shapes.empty() ? "" : " of this --model or --shape"));
    }
    if (flags_.json) report_.print_json(rows_);
    if (flags_.csv) report_.print_csv(rows_);
    if (plot_) write_plot(*plot_, summary);
    return conclude();
  }

 private:
  void time_cases(DType precision) {
    const bool prints_table = !flags_.json && !flags_.csv;
    for (const lab::Case& chosen : lab::choose_cases(lab_, precision, options_)) {
      const std::vector<lab::Row> rows = lab::run_case(lab_, chosen, options_, timer_);
      if (prints_table && rows_.empty() && !rows.empty()) report_.print_heading();
      if (prints_table) report_.print_case(rows);
      rows_.insert(rows_.end(), rows.begin(), rows.end());
    }
  }

  void write_plot(AtomicFile& file, const std::string& title) {
    std::map<DType, double> rates;
    for (const lab::Row& row : rows_) {
      if (row.flops == 0 || !row.time) continue;
      const DType precision = row.label.precision;
      if (!rates.contains(precision)) rates[precision] = timer_.product_rate(precision);
      rates[precision] = std::max(rates[precision], row.flops / row.time->median);
    }
    file.write(lab::roofline_svg(rows_, title, report_.conditions.copy_bytes_per_second, rates));
    file.commit();
    console::info("Wrote {}", flags_.plot);
  }

  int conclude() const {
    std::map<std::string_view, int> counts;
    for (const lab::Row& row : rows_) {
      const std::optional<Change> change = report_.change_of(row);
      ++counts[change ? change->verdict() : "new"];
    }
    if (report_.baseline) {
      console::info("Against {}: {} slower, {} faster, {} within the noise, {} with nothing to compare",
                    flags_.baseline, counts["slower"], counts["faster"], counts["same"], counts["new"]);
    }
    const auto wrong = std::ranges::find_if(rows_, [](const lab::Row& row) { return !row.failure.empty(); });
    if (wrong != rows_.end())
      fail("wrong results were not timed; the first is {}: {}", wrong->key(), wrong->failure);
    require(
        !flags_.fail_if_slower || counts["new"] < std::ssize(rows_),
        "--fail-if-slower compared nothing: {} has none of this run's rows, such as '{}'; use the --model, "
        "--shape, --batch-size and --precision that it was made with",
        flags_.baseline, rows_[0].key());
    return flags_.fail_if_slower && counts["slower"] > 0 ? 1 : 0;
  }

  std::unique_ptr<Device> open(std::string_view kind, DeviceOptions options) {
    options.threads = flags_.threads;
    return open_device(kind, options, alone_);
  }

  const BenchKernelsFlags& flags_;
  Cluster alone_;
  std::unique_ptr<Device> device_ = open(flags_.device, {.tune_seconds = INFINITY});
  bool on_gpu_ = device_->kind() == "cuda";
  lab::BenchOptions options_ = bench_options(flags_, on_gpu_);
  std::unique_ptr<Device> checker_ = open(device_->kind(), harness::device_options());
  std::unique_ptr<Device> reference_ = open(lab::reference_kind(), harness::device_options());
  lab::Lab lab_{*device_, *checker_, *reference_};
  lab::Timer timer_{*device_, {.cold = flags_.cache == "cold", .samples = flags_.samples}};
  std::vector<DType> precisions_;
  KernelReport report_;
  std::optional<AtomicFile> plot_;
  std::vector<lab::Row> rows_;
};

int bench_kernels(const BenchKernelsFlags& flags) {
  if (flags.json && flags.csv) throw UsageError("--json and --csv both print the result; choose one");
  if (flags.fail_if_slower && flags.baseline.empty()) throw UsageError("--fail-if-slower needs --baseline");
  if (world().size() > 1) throw UsageError("bench kernels times one device; run it without mpirun");
  try {
    return KernelBench(flags).run();
  } catch (const TensorTooLarge& error) {
    throw UsageError(fmt::format("this --batch-size or --shape {}", error.what()));
  }
}

}  // namespace

Command bench_kernels_command() {
  const auto flags = std::make_shared<BenchKernelsFlags>();
  return {
      .name = "bench kernels",
      .summary = "Check and time each kernel alone, beside its unfused sequence and the copy bandwidth",
      .example = "kiln bench kernels --filter batch_norm --precision bf16,fp16 --plot roofline.svg",
      .groups = {{"Cases (lists take commas)",
                  {{"--filter", &flags->filter, "A regular expression, sought in '<kernel> <op> <shape>'"},
                   {"--model", &flags->models, "Whose layers to time [resnet50's, and every other kernel]"},
                   {"-b,--batch-size", &flags->batches, "Of those layers [128 on a GPU, 8 on the CPU]",
                    kBatchRange},
                   flags->image_size.side_flag("the input [the model's usual one]"),
                   flags->image_size.shape_flag("the input"),
                   {"--shape", &flags->shapes, "Time every op that takes this NxHxWxC input"},
                   {"--precision", &flags->precisions, "fp32, bf16, fp16 [bf16 on a GPU, fp32 on the CPU]"},
                   {"--variant", &flags->variants, "kiln, unfused, cudnn [all]"}}},
                 {"Timing",
                  {device_flag(flags->device),
                   {"--threads", &flags->threads, "CPU back end's threads; 0 is all", {0, 4096}},
                   {"--cache", &flags->cache, "cold flushes it before each sample", {}, {"cold", "warm"}},
                   {"--samples",
                    &flags->samples,
                    "Of each row; 0 takes from 5 to 100, by their cost",
                    {0, 1'000'000}}}},
                 {"Output",
                  {json_flag(flags->json),
                   {"--csv", &flags->csv, "Print the result as CSV"},
                   {"--plot", &flags->plot, "Draw the roofline to this SVG file"},
                   {"--baseline", &flags->baseline, "Flag what has changed since this --json output"},
                   {"--threshold",
                    &flags->threshold,
                    "Least change to flag, in percent, beyond both spreads",
                    {0, 1e6}},
                   {"--fail-if-slower", &flags->fail_if_slower,
                    "Exit 1 if a row is slower than its baseline, or none has one"}}}},
      .run = [flags] { return bench_kernels(*flags); }};
}

}  // namespace kiln::cli
