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
#include "lab/own_benchmarks.h"
#include "lab/roofline.h"
#include "step/devices.h"
#include "step/name_pattern.h"

namespace kiln::cli {
namespace {

using Words = std::vector<std::string>;

struct BenchKernelsFlags {
  std::string filter;
  std::string benchmark;
  Words models, shapes, precisions, variants, axes;
  std::vector<double> batches;
  SizeFlags image_size;
  std::string device = "auto";
  int threads = 0;
  std::string cache = "cold";
  int samples = 0;
  double max_noise = 1;
  double max_seconds = 0.5;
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

void replace_axis(const std::string& text, std::vector<Benchmark>& benchmarks) {
  const size_t equals = text.find('=');
  std::vector<int> values;
  for (const std::string& part :
       listed("--axis", {equals == std::string::npos ? "" : text.substr(equals + 1)})) {
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), values.emplace_back());
    if (error != std::errc() || end != part.data() + part.size())
      throw UsageError(fmt::format("--axis takes whole numbers, not '{}'", part));
  }
  bool is_known = false;
  for (Benchmark& benchmark : benchmarks) {
    const auto axis = benchmark.axes.find(text.substr(0, equals));
    if (axis == benchmark.axes.end()) continue;
    axis->second = values;
    is_known = true;
  }
  if (!is_known || values.empty())
    throw UsageError(fmt::format("--axis takes NAME=A,B,... for an axis of the --benchmark, not '{}'", text));
}

// With the flags' axes in place of their own.
std::vector<Benchmark> chosen_benchmarks(const BenchKernelsFlags& flags, const std::vector<Shape>& shapes) {
  std::vector<Benchmark> chosen;
  Words names;
  for (const Benchmark& benchmark : lab::registered_benchmarks()) {
    names.push_back(benchmark.name);
    if (flags.benchmark == "all" || flags.benchmark == benchmark.name) chosen.push_back(benchmark);
    if (!chosen.empty() && !shapes.empty()) chosen.back().shapes = shapes;
  }
  if (chosen.empty() && !flags.benchmark.empty()) {
    throw UsageError(fmt::format("--benchmark {}: this program has registered {}", flags.benchmark,
                                 names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "))));
  }
  if (!chosen.empty() && !flags.models.empty())
    throw UsageError("--benchmark and --model both choose the cases; give one");
  for (const std::string& text : flags.axes) replace_axis(text, chosen);
  return chosen;
}

class KernelBench {
 public:
  explicit KernelBench(const BenchKernelsFlags& flags) : flags_(flags) {
    if (!flags.baseline.empty()) report_.baseline.emplace(flags.baseline, flags.threshold / 100);
    check_output("--plot", flags.plot, {".svg", "<desc>kiln roofline</desc>"});
    if (!flags.plot.empty()) plot_.emplace(flags.plot);
    Words known = benchmarks_.empty() ? Words{lab::kKiln, lab::kUnfused, lab::kCudnn} : Words();
    for (const Benchmark& benchmark : benchmarks_)
      std::ranges::transform(benchmark.variants, std::back_inserter(known), &Benchmark::Variant::name);
    const Words variants = flags.variants.empty() ? known : listed("--variant", flags.variants, known);
    lab_.variants = {variants.begin(), variants.end()};
    for (const std::string& name : listed("--precision", flags.precisions, {"fp32", "bf16", "fp16"}))
      precisions_.push_back(parse_precision(name).value());
    for (Benchmark& benchmark : benchmarks_)
      benchmark.precisions = precisions_.empty() ? benchmark.precisions : precisions_;
    if (precisions_.empty()) precisions_ = {device_->usual_precision()};
    for (const DType precision : precisions_) device_->require_precision(precision);
  }

  int run() {
    report_.conditions = {device_->description(), flags_.cache, timer_.copy_bandwidth()};
    const std::string summary = fmt::format("{}; {} cache; a copy moves {:.1f} GB/s", device_->description(),
                                            flags_.cache, 1e-9 * report_.conditions.copy_bytes_per_second);
    console::info("Device: {}", summary);
    if (!on_gpu_) console::info("No CUDA code runs here: a custom op is checked and timed as its formula");
    if (device_->is_emulated())
      console::info("This is the emulator: its checks hold, and its times mean nothing");
    if (report_.baseline) report_.baseline->compare_conditions(report_.conditions);
    for (const Benchmark& benchmark : benchmarks_) time_cases(lab::benchmark_cases(benchmark, *device_));
    if (benchmarks_.empty()) {
      for (const DType precision : precisions_) time_cases(lab::choose_cases(lab_, precision, options_));
    }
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
  void time_cases(const std::vector<lab::Case>& cases) {
    const bool prints_table = !flags_.json && !flags_.csv;
    for (const lab::Case& chosen : cases) {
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
      rates[precision] = std::max(rates[precision], row.done_flops / row.time->median);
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
      console::info(
          "Against {}: {} slower, {} faster, {} within the noise, {} unclear, {} with nothing to compare",
          flags_.baseline, counts["slower"], counts["faster"], counts["same"], counts["unclear"],
          counts["new"]);
    }
    const auto throttled = std::ranges::count_if(
        rows_, [](const lab::Row& row) { return row.time && !row.time->throttled_by.empty(); });
    if (throttled > 0)
      console::warn("the card was throttled while {} of {} rows were timed", throttled, rows_.size());
    const auto noisy = std::ranges::count_if(
        rows_, [&](const lab::Row& row) { return row.time && row.time->noise > flags_.max_noise / 100; });
    if (noisy > 0 && flags_.samples == 0)
      console::info("{} of {} rows were still over --max-noise when --max-seconds ran out", noisy,
                    rows_.size());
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
  std::vector<Benchmark> benchmarks_ = chosen_benchmarks(flags_, options_.shapes);
  std::unique_ptr<Device> checker_ = open(device_->kind(), harness::device_options());
  std::unique_ptr<Device> reference_ = open(lab::reference_kind(), harness::device_options());
  lab::Lab lab_{*device_, *checker_, *reference_};
  lab::Timer timer_{*device_,
                    {.cold = flags_.cache == "cold",
                     .samples = flags_.samples,
                     .max_noise = flags_.max_noise / 100,
                     .max_seconds = flags_.max_seconds}};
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
      .summary = "Check and time each kernel alone, beside its unfused sequence and its roof",
      .example = "kiln bench kernels --filter batch_norm --precision bf16,fp16 --plot roofline.svg",
      .groups =
          {{"Cases (lists take commas)",
            {{"--filter", &flags->filter, "A regular expression, sought in '<kernel> <op> <shape>'"},
             {"--model", &flags->models, "Whose layers to time [resnet50's, and every other kernel]"},
             {"-b,--batch-size", &flags->batches, "Of those layers [128 on a GPU, 8 on the CPU]",
              kBatchRange},
             flags->image_size.side_flag("the input [the model's usual one]"),
             flags->image_size.shape_flag("the input"),
             {"--shape", &flags->shapes, "Time every op that takes this NxHxWxC input"},
             {"--precision", &flags->precisions, "fp32, bf16, fp16 [bf16 on a GPU, fp32 on the CPU]"},
             {"--variant", &flags->variants, "kiln, unfused, cudnn, or a benchmark's own [all]"},
             {.names = "--benchmark",
              .target = &flags->benchmark,
              .help = "Run this one of the program's own benchmarks instead, or all",
              .if_bare = "all"},
             {"--axis", &flags->axes, "NAME=A,B,...: other values for one of its axes"}}},
           {"Timing",
            {device_flag(flags->device),
             {"--threads", &flags->threads, "CPU back end's threads; 0 is all", {0, 4096}},
             {"--cache", &flags->cache, "cold flushes it before each sample", {}, {"cold", "warm"}},
             {"--samples", &flags->samples, "Of each row; 0 leaves it to the next two flags", {0, 1'000'000}},
             {"--max-noise",
              &flags->max_noise,
              "Sample until each median is known to this many percent",
              {0, 100}},
             {"--max-seconds", &flags->max_seconds, "Or for this long a row", {0, 1e6}}}},
           {"Output",
            {json_flag(flags->json),
             {"--csv", &flags->csv, "Print the result as CSV"},
             {"--plot", &flags->plot, "Draw the roofline to this SVG file"},
             {"--baseline", &flags->baseline, "Flag what has changed since this --json output"},
             {"--threshold",
              &flags->threshold,
              "Least change to flag, in percent, beyond both runs' noise",
              {0, 1e6}},
             {"--fail-if-slower", &flags->fail_if_slower,
              "Exit 1 if a row is slower than its baseline, or none has one"}}}},
      .run = [flags] { return bench_kernels(*flags); }};
}

}  // namespace kiln::cli
