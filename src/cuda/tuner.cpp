#include "cuda/tuner.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/check.h"
#include "base/log.h"
#include "cuda/rehearsal.h"

namespace kiln::cuda {
namespace {

using kernels::ConvPass;
using kernels::ConvProblem;

constexpr size_t kPlainCandidates = 10;
constexpr size_t kFusedCandidates = 3;  // Each may take seconds to compile.

// Raise it with any change to the patterns, or to how they are judged: a cached verdict is never checked
// again.
constexpr int kPatternsVersion = 1;

std::string setup_of(const cudaDeviceProp& card, const DeviceOptions& options, size_t workspace_bytes) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "report the driver's version");
  return fmt::format("{}, sm_{}{}, {} SMs, driver {}, cuDNN {}, workspace {}, TF32 {}, patterns {}",
                     card.name, card.major, card.minor, card.multiProcessorCount, driver, cudnnGetVersion(),
                     workspace_bytes, options.tf32 ? "on" : "off", kPatternsVersion);
}

// A prologue leaves no activation behind, so the filter gradient must have it too. It also competes with
// the engine that only measures.
bool is_forward_prologue(const ConvProblem& problem) { return problem.prologue && problem.sums; }
ConvProblem forward_prologue_of(const ConvProblem& problem) {
  return {.pass = ConvPass::forward, .shape = problem.shape, .prologue = true, .sums = true};
}
ConvProblem filter_gradient_of(const ConvProblem& problem) {
  return {.pass = ConvPass::filter_gradient, .shape = problem.shape, .prologue = true};
}
ConvProblem without_prologue(ConvProblem problem) {
  problem.prologue = false;
  return problem;
}

}  // namespace

Tuner::Tuner(Device& device, Cluster& cluster, const cudaDeviceProp& card, cudaStream_t stream,
             const Workspace& workspace, const DeviceOptions& options)
    : device_(device),
      cluster_(cluster),
      stream_(stream),
      options_(options),
      cudnn_(stream, workspace, options),
      choices_(setup_of(card, options, workspace.bytes), options.deterministic ? "" : options.engine_cache) {
  const std::vector<std::string> setups = cluster.gather(choices_.setup());
  place_ = static_cast<int>(std::count(setups.begin(), setups.begin() + cluster.rank(), choices_.setup()));
  peers_ = static_cast<int>(std::ranges::count(setups, choices_.setup()));
}

bool Tuner::recommends(const ConvProblem& problem) {
  // Timing varies from run to run, and with it would the choice of engine and the rounding.
  if (options_.deterministic || (problem.fused() && !options_.fused_engines)) return false;
  if (settled_.contains(problem)) return pays(problem);
  ask(problem);
  if (is_forward_prologue(problem)) {
    ask(filter_gradient_of(problem));
    ask(without_prologue(problem));
  }
  return false;
}

void Tuner::ask(const ConvProblem& problem) {
  for (const ConvProblem& needed : {problem, ConvProblem{problem.pass, problem.shape}}) {
    if (!settled_.contains(needed)) asked_.insert(needed);
  }
}

float Tuner::saving(const ConvProblem& problem) const {
  const Choice* choice = choices_.find(problem);
  return choice != nullptr ? choice->unfused_milliseconds - choice->milliseconds
                           : -std::numeric_limits<float>::infinity();
}

float Tuner::joint_saving(const ConvProblem& problem) const {
  if (!problem.prologue) return saving(problem);
  return saving(forward_prologue_of(problem)) + saving(filter_gradient_of(problem));
}

bool Tuner::pays(const ConvProblem& problem) const {
  const float rival = problem.prologue ? saving(without_prologue(forward_prologue_of(problem))) : 0;
  return joint_saving(problem) > std::max(0.0F, rival);
}

void Tuner::tune() {
  Problems plain;
  Problems fused;
  for (const ConvProblem& problem : asked_) (problem.fused() ? fused : plain).insert(problem);
  const auto untried =
      std::ranges::count(asked_, nullptr, [&](const ConvProblem& p) { return choices_.find(p); });
  if (untried > 0) log::info("cuDNN: trying the engines for {} convolution(s)", untried);
  settle(plain);  // First, since the fused engines are measured against these.
  settle(fused);
  if (place_ == 0 && !asked_.empty()) choices_.save();
  veto_unloadable(fused);
  settled_.merge(asked_);
  if (fused.empty()) return;
  log::info("cuDNN: {} of {} fused patterns have an engine that is right and faster",
            std::ranges::count_if(fused, [&](const ConvProblem& problem) { return pays(problem); }),
            fused.size());
  for (const auto& [kind, count] : std::exchange(setbacks_, {}))
    log::info("cuDNN: passed over {} {}", count, kind);
}

void Tuner::settle(const Problems& problems) {
  share(problems);  // Hosts may have different caches.
  int turn = 0;
  for (const ConvProblem& problem : problems) {
    if (choices_.find(problem) == nullptr && turn++ % peers_ == place_) rehearse(problem);
  }
  share(problems);
}

void Tuner::share(const Problems& problems) {
  // Every rank reads the same lines in the same order, so the same ones win.
  for (const std::string& lines : cluster_.gather(choices_.lines_for(problems))) choices_.adopt(lines);
}

// Once a step has been compiled around an engine, there is no way back. So every rank builds its plan now.
void Tuner::veto_unloadable(const Problems& fused) {
  std::string failures;
  for (const ConvProblem& problem : fused) {
    const bool wanted = joint_saving(problem) > 0;  // Even if a rival saves more, since that may be vetoed.
    failures += wanted && !load(problem) ? 'x' : '.';
  }
  for (const std::string& theirs : cluster_.gather(failures)) {
    size_t index = 0;
    for (const ConvProblem& problem : fused) {
      if (index < theirs.size() && theirs[index] == 'x') choices_.forget(problem);
      ++index;
    }
  }
}

void Tuner::rehearse(const ConvProblem& problem) {
  const std::vector<Engine> engines =
      find_engines(problem, cudnn_.request(problem.fused() ? kFusedCandidates : kPlainCandidates));
  if (engines.empty()) return static_cast<void>(++setbacks_["patterns with no engine"]);
  try {
    Rehearsal rehearsal(device_, problem);
    choose(rehearsal.call(), engines, problem.fused() ? &rehearsal : nullptr);
  } catch (const Error&) {  // No room for it, most likely.
    ++setbacks_["trials that could not be set up"];
    recover();
  }
}

void Tuner::choose(const kernels::FusedConvolution& call, const std::vector<Engine>& engines,
                   Rehearsal* judge) {
  // Both sides run as graphs, as they would in a step, so neither is charged for the host's launches.
  const float unfused = judge != nullptr ? milliseconds(device_.capture([&] { judge->run_unfused(); })) : 0;
  float best = std::numeric_limits<float>::infinity();
  for (const Engine& engine : engines) {
    try {
      Launch launch = cudnn_.bind(call, engine.plan, stream_);
      if (judge != nullptr) {
        launch();  // Loads the engine's kernels, which a capture forbids.
        launch = device_.capture(launch);
        if (!judge->is_reproduced_by(launch)) {
          ++setbacks_["engines with a wrong result"];
          continue;
        }
      }
      const float time = milliseconds(launch);
      if (time >= best) continue;
      best = time;
      choices_.set(call.problem, {engine.id, time, unfused});
      plans_.insert_or_assign(call.problem, engine.plan);
      if (options_.deterministic) return;
    } catch (const Error&) {
      ++setbacks_["engines that failed to run"];
      recover();
    }
  }
}

bool Tuner::load(const ConvProblem& problem) {
  if (plans_.contains(problem)) return true;
  const Choice* choice = choices_.find(problem);
  if (choice == nullptr) return false;
  EngineRequest request = cudnn_.request(1);
  request.only = choice->engine;
  for (const Engine& engine : find_engines(problem, request)) plans_.emplace(problem, engine.plan);
  return plans_.contains(problem);
}

Launch Tuner::prepare(const kernels::FusedConvolution& call, cudaStream_t stream) {
  if (!load(call.problem)) {
    require(!call.problem.fused(), "no fused engine has been chosen for this convolution");
    choose(call, require_engines(call.problem, cudnn_.request(kPlainCandidates)), nullptr);
    require(plans_.contains(call.problem), "none of the engines that cuDNN offered could run");
    if (place_ == 0) choices_.save();
  }
  return cudnn_.bind(call, plans_.at(call.problem), stream);
}

float Tuner::milliseconds(const Launch& launch) const {
  constexpr int kRuns = 3;
  launch();  // Warms it up.
  const OwnedEvent start = make_event(cudaEventDefault);
  const OwnedEvent stop = make_event(cudaEventDefault);
  check(cudaEventRecord(start.get(), stream_), "record an event");
  for (int i = 0; i < kRuns; ++i) launch();
  check(cudaEventRecord(stop.get(), stream_), "record an event");
  check(cudaEventSynchronize(stop.get()), "time a convolution");
  float time = 0;
  check(cudaEventElapsedTime(&time, start.get(), stop.get()), "time a convolution");
  return time / kRuns;
}

// An engine that only refused is passed over. One that has faulted the device leaves nothing to go on with.
void Tuner::recover() const {
  cudaGetLastError();  // Or the next launch would be blamed for it.
  check(cudaStreamSynchronize(stream_), "try a cuDNN engine (--no-fused-engines leaves the fused ones out)");
}

}  // namespace kiln::cuda
