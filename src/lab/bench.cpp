#include "lab/bench.h"

#include <algorithm>

#include "lab/survey.h"
#include "lab/workloads.h"

namespace kiln::lab {
namespace {

bool selects(const BenchOptions& options, const std::string& kernel, const CaseLabel& label) {
  return options.selects(fmt::format("{} {} {}", kernel, label.op, label.shape));
}

std::vector<Case> asked_cases(const BenchOptions& options, const TraceOptions& trace) {
  std::vector<Case> cases;
  const auto add = [&](std::vector<Case> more) {
    for (Case& made : more) {
      const auto is_twin = [&](const Case& other) {
        return other.label.op == made.label.op && other.label.shape == made.label.shape;
      };
      if (std::ranges::none_of(cases, is_twin)) cases.push_back(std::move(made));
    }
  };
  for (const std::string& model : options.models) {
    for (const int batch : options.batches)
      add(piece_cases(model_workload(model, batch, options.image_size, trace)));
    add(optimizer_cases(model_workload(model, options.batches[0], options.image_size, trace)));
  }
  for (const Shape& shape : options.shapes) {
    for (const Workload& workload : op_workloads(shape, trace)) add(piece_cases(workload));
  }
  return cases;
}

// Turns the variants of one case into rows.
class RowMaker {
 public:
  RowMaker(const Lab& lab, const CaseLabel& label, const BenchOptions& options, std::vector<Variant> variants)
      : lab_(lab), label_(label), options_(options), variants_(std::move(variants)) {
    // A loss yields its gradient in the forward launch, unless it is unfused.
    if (launches_of(variants_[0], kBackward).empty()) rename_pass(kBackward, kForward);
    std::map<std::string, int> seen;
    for (Timeable& launch : variants_[0].launches) {
      if (const int place = ++seen[launch.kernel]; place > 1) launch.kernel += fmt::format("#{}", place);
    }
  }

  std::vector<Row> rows(Timer& timer, bool is_timed) {
    std::set<std::string> passes;
    for (const Timeable& launch : variants_[0].launches) {
      if (passes.insert(launch.pass).second) add_pass(launch.pass);
    }
    if (is_timed && !pending_.empty()) time_pending(timer);
    for (const auto& [other, own] : rivalries_) {
      if (rows_[other].time && rows_[own].time)
        rows_[other].kiln_speedup = rows_[other].time->median / rows_[own].time->median;
    }
    return std::move(rows_);
  }

 private:
  struct Pending {
    size_t row;
    Launch run;
    int repeats;
    Work work;
  };

  void time_pending(Timer& timer) {
    std::vector<Launch> runs(pending_.size());
    std::ranges::transform(pending_, runs.begin(), &Pending::run);
    std::vector<double> streamed;
    for (const Pending& pending : pending_) {
      const Streaming like = timer.streaming_like(pending.work);
      runs.push_back(like.run);
      streamed.push_back(like.bytes);
    }
    const std::vector<Measurement> times = timer.time(runs, pending_.size());
    for (size_t i = 0; i < pending_.size(); ++i) {
      Row& row = rows_[pending_[i].row];
      row.time.emplace(times[i]).median /= pending_[i].repeats;
      row.streaming_bytes_per_second = streamed[i] / times[pending_.size() + i].median;
      if (row.launches.size() > 1) continue;
      const double arithmetic = row.flops > 0 ? row.done_flops / timer.product_rate(label_.precision) : 0;
      row.roof_seconds = std::max(row.bytes / row.streaming_bytes_per_second, arithmetic);
    }
  }

  static std::vector<Timeable> launches_of(const Variant& variant, const std::string& pass) {
    std::vector<Timeable> launches = variant.launches;
    std::erase_if(launches, [&](const Timeable& launch) { return launch.pass != pass; });
    return launches;
  }

  void rename_pass(const char* from, const char* to) {
    for (Variant& variant : variants_) {
      for (Timeable& launch : variant.launches) {
        if (launch.pass == from) launch.pass = to;
      }
    }
  }

  void add_pass(const std::string& pass) {
    const std::vector<Timeable> own = launches_of(variants_[0], pass);
    const bool with_own = lab_.variants.contains(variants_[0].name);
    bool any = false;
    for (const Timeable& launch : own) {
      if (!selects(options_, launch.kernel, label_)) continue;
      any = true;
      if (with_own) add_row(launch.kernel, variants_[0], {launch});
    }
    const bool is_sequence = own.size() > 1;
    const bool is_named = is_sequence && selects(options_, pass, label_);
    if (!any && !is_named) return;
    // Without a rival, the sum of a pass's rows says as much. An update's cost is always of the whole.
    const bool is_compared = variants_.size() > 1 || label_.parameters > 0;
    if (with_own && is_sequence && (is_compared || !any)) add_row(pass, variants_[0], own);
    const size_t own_row = rows_.size() - 1;
    for (const Variant& other : std::span(variants_).subspan(1)) {
      const std::vector<Timeable> launches = launches_of(other, pass);
      if (launches.empty()) continue;
      if (with_own) rivalries_.emplace_back(rows_.size(), own_row);
      add_row(is_sequence ? pass : own[0].kernel, other, launches);
    }
  }

  void add_row(const std::string& kernel, const Variant& variant, const std::vector<Timeable>& launches) {
    Work work;
    std::vector<std::string> names;
    for (const Timeable& launch : launches) {
      names.push_back(launch.kernel.substr(0, launch.kernel.find('#')));
      work += launch.work;
    }
    Row row{kernel,         label_, variant.name, names, work.bytes(), work.flops, variant.checked_against,
            variant.failure};
    row.rival = variants_[0].name;
    row.done_flops = work.done_flops;
    const auto run = [launches] {
      for (const Timeable& launch : launches) launch.run();
    };
    if (variant.failure.empty()) pending_.push_back({rows_.size(), run, launches[0].repeats, work});
    rows_.push_back(std::move(row));
  }

  const Lab& lab_;
  const CaseLabel& label_;
  const BenchOptions& options_;
  std::vector<Variant> variants_;
  std::vector<Row> rows_;
  std::vector<Pending> pending_;
  std::vector<std::pair<size_t, size_t>> rivalries_;  // Another variant's row, and kiln's.
};

}  // namespace

std::string Row::key() const {
  return fmt::format("{} {} {} {} {}", kernel, label.op, label.shape, name_of(label.precision), variant);
}

std::vector<Case> choose_cases(Lab& lab, DType precision, const BenchOptions& options) {
  const TraceOptions trace{.precision = precision, .target = lab.device.target()};
  const bool wants_every_kernel = options.models.empty() && options.shapes.empty();
  BenchOptions asked = options;
  if (wants_every_kernel) asked.models = {"resnet50"};
  std::vector<Case> cases = asked_cases(asked, trace);

  std::set<std::string> orphans;
  if (wants_every_kernel) {
    std::set<std::string> reached;
    for (const Case& made : cases) reached.insert(made.kernels.begin(), made.kernels.end());
    std::ranges::move(cases_for_the_rest(reached, options.batches[0], options.image_size, trace),
                      std::back_inserter(cases));
    orphans = hand_written_kernels();
    std::erase_if(orphans, [&](const std::string& name) {
      return reached.contains(name) || !options.selects(name + " ");
    });
  }

  std::erase_if(cases, [&](const Case& made) {
    std::set<std::string> names = made.kernels;
    names.merge(made.label.parameters > 0 ? std::set<std::string>{"optimizer"}
                                          : std::set<std::string>{kForward, kBackward});
    return std::ranges::none_of(names,
                                [&](const std::string& name) { return selects(options, name, made.label); });
  });
  std::set<std::string> kernels;
  for (const Case& made : cases) kernels.insert(made.kernels.begin(), made.kernels.end());
  if (kernels.empty() && orphans.empty()) return cases;
  Survey found = survey(lab.checker, precision, kernels, orphans);
  lab.selftested = std::move(found.passed);
  std::ranges::move(found.cases, std::back_inserter(cases));
  return cases;
}

std::vector<Row> run_case(const Lab& lab, const Case& chosen, const BenchOptions& options, Timer& timer) {
  std::vector<Row> rows;
  chosen.run(lab, [&](Device& device, const std::vector<Variant>& variants) {
    RowMaker maker(lab, chosen.label, options, variants);
    std::optional<Timer> other;
    rows =
        maker.rows(&device == &lab.device ? timer : other.emplace(device, timer.options()), chosen.is_timed);
  });
  return rows;
}

}  // namespace kiln::lab
