#include "kiln/session.h"

#include <algorithm>
#include <cmath>

#include "step/execution.h"
#include "step/statistics.h"
#include "step/stepper.h"
#include "train/checkpoint.h"

namespace kiln {
namespace {

using Signature = std::vector<TensorType>;

Signature signature_of(const HostBatch& batch) {
  require(!batch.empty(), "a batch needs at least one array");
  Signature types;
  for (const HostArray& array : batch) types.push_back({array.dtype, array.shape});
  return types;
}

std::vector<Tensor> declare(Graph& graph, const Signature& types) {
  std::vector<Tensor> inputs(types.size());
  std::ranges::transform(types, inputs.begin(), [&](const TensorType& type) { return graph.input(type); });
  return inputs;
}

std::vector<const void*> addresses_of(const HostBatch& batch) {
  std::vector<const void*> addresses(batch.size());
  std::ranges::transform(batch, addresses.begin(), [](const HostArray& array) { return array.bytes.data(); });
  return addresses;
}

StepOptions step_options(const Execution& execution, const SessionOptions& session) {
  require(session.weight_decay >= 0 && session.max_norm >= 0, "weight_decay and max_norm cannot be negative");
  StepOptions options = execution.step_options();
  options.update.rule = find_rule(session.optimizer);
  for (const auto& [name, value] : session.hyperparameters) options.update.rule.set(name, value);
  options.update.weight_decay = session.weight_decay;
  options.update.max_norm = session.max_norm;
  return options;
}

size_t bytes_held_by(const TrainingPrograms& programs) { return programs.device_bytes(); }
size_t bytes_held_by(const Program& program) {
  return program.extent(Region::arena) + Plan::own_bytes(program);
}

}  // namespace

HostArray::HostArray(DType dtype, std::span<const std::byte> bytes, Shape shape)
    : dtype(dtype), bytes(bytes), shape(std::move(shape)) {
  require(!bytes.empty() && bytes.size() == TensorType{dtype, this->shape}.bytes(),
          "an array of {} {} values was given the shape {}", bytes.size() / size_of(dtype), name_of(dtype),
          to_string(this->shape));
}

struct Session::State {
  State(LossFunction loss, const SessionOptions& session)
      : loss(std::move(loss)),
        seed(session.seed),
        execution({.device = session.device,
                   .precision = session.precision,
                   .device_options = {.threads = session.threads}},
                  alone),
        options(step_options(execution, session)) {}

  // Where there are engines to choose, a first compilation shows the device what to time.
  template <class Compile>
  auto tuned(const Compile& compile) const {
    if (options.trace.target.engines != nullptr) {
      const size_t needed = bytes_held_by(compile());
      const size_t free = execution.device->free_bytes();
      execution.device->tune({free - std::min(free, needed)});
    }
    return compile();
  }

  // Nothing changes unless this succeeds.
  void compile_for(const Signature& types) {
    std::vector<std::string> names;
    const auto trace = [&](Graph& graph) {
      const Loss traced = loss(Scope(graph), declare(graph, types));
      Objective objective{traced.total};
      names.clear();
      for (const Term& term : traced.terms) {
        require(std::ranges::count(names, term.name) == 0, "the loss has two terms named '{}'", term.name);
        names.push_back(term.name);
        objective.metrics.push_back(term.value);
      }
      return objective;
    };
    const TrainingPrograms programs = tuned([&] { return compile_training(trace, options); });
    const auto alike = [](const Parameter& a, const Parameter& b) {
      return a.name == b.name && a.shape == b.shape;
    };
    require(!layout || std::ranges::equal(layout->parameters(), programs.layout.parameters(), alike),
            "the model has other parameters for a batch whose first array is {}", to_string(types[0].shape));
    if (!layout) {
      layout = programs.layout;
      trained = std::make_unique<TrainingState>(*execution.device, programs, options);
      trained->restore({layout->initial_values(seed)});
    }
    compiled = std::make_unique<CompiledStep>(*trained, programs, options, execution.capture);
    plans.clear();  // They would keep the last step's arena.
    signature = types;
    term_names = std::move(names);
  }

  Plan& plan_for(size_t function, const Signature& types) {
    for (const Inference& known : plans) {
      if (known.function == function && known.signature == types) return *known.plan;
    }
    const auto trace = [&](Graph& graph) {
      std::vector<Tensor> results = functions[function](Scope(graph), declare(graph, types));
      for (Tensor& result : results) result = cast(result, DType::fp32);
      return results;
    };
    Program program =
        tuned([&] { return compile_inference(trace, layout.value(), options.trace, options.compile); });
    plans.push_back({function, types, compiled->inference_plan(std::move(program), trained->evaluated())});
    return *plans.back().plan;
  }

  struct Inference {
    size_t function;
    Signature signature;
    std::unique_ptr<Plan> plan;
  };

  LossFunction loss;
  uint64_t seed;
  Cluster alone;
  Execution execution;
  StepOptions options;
  Signature signature;
  std::vector<std::string> term_names;
  std::optional<ParameterLayout> layout;
  std::unique_ptr<TrainingState> trained;
  std::unique_ptr<CompiledStep> compiled;
  std::vector<Function> functions;
  std::vector<Inference> plans;
  int64_t steps = 0;
};

Session::Session(LossFunction loss, const HostBatch& example, const SessionOptions& options)
    : state_(std::make_unique<State>(std::move(loss), options)) {
  state_->compile_for(signature_of(example));
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

StepResult Session::step(const HostBatch& batch, float lr) {
  require(std::isfinite(lr) && lr >= 0, "the learning rate is {}", lr);
  State& state = *state_;
  require(batch.size() == state.signature.size(), "this session's batches have {} arrays, not {}",
          state.signature.size(), batch.size());
  if (const Signature types = signature_of(batch); types != state.signature) state.compile_for(types);
  Stepper stepper(*state.compiled);
  stepper.submit(addresses_of(batch),
                 {.lr = lr, .noise = {.seed = state.seed, .batch = static_cast<uint32_t>(state.steps)}});
  ++state.steps;  // Not for a batch that was refused.
  const StepReport report = stepper.collect().value();
  require(report.state.hopeless_steps < kMaxHopelessSteps,
          "the gradient has not been finite for {} steps; lower the learning rate, or check the inputs",
          kMaxHopelessSteps);
  StepResult result{report.sums[kLossSlot], {}, report.state.skip != 0};
  for (size_t i = 0; i < state.term_names.size(); ++i)
    result.terms[state.term_names[i]] = report.sums[kFirstMetricSlot + i];
  return result;
}

int64_t Session::steps() const { return state_->steps; }

Session::Evaluator Session::evaluator(Function function) {
  state_->functions.push_back(std::move(function));
  return [&state = *state_, index = state_->functions.size() - 1](const HostBatch& batch) {
    Plan& plan = state.plan_for(index, signature_of(batch));
    state.trained->update_evaluated();
    plan.submit(addresses_of(batch));
    plan.collect();
    std::vector<std::vector<float>> results(plan.program().outputs.size());
    for (size_t i = 0; i < results.size(); ++i)
      results[i].assign(plan.output<float>(i).begin(), plan.output<float>(i).end());
    return results;
  };
}

void Session::retake_statistics(const std::vector<HostBatch>& batches) {
  State& state = *state_;
  if (!state.trained->evaluates_other_weights()) return;
  require(!batches.empty(), "retake_statistics needs at least one batch");
  const Signature types = signature_of(batches[0]);
  for (const HostBatch& batch : batches)
    require(signature_of(batch) == types, "retake_statistics needs batches of one shape");
  const auto trace = [&](Graph& graph) {
    return Objective{state.loss(Scope(graph), declare(graph, types)).total};
  };
  auto next = batches.begin();
  StatisticsRetake(*state.compiled, compile_statistics(trace, state.options))
      .run(
          static_cast<int>(batches.size()), [&] { return addresses_of(*next++); }, state.alone);
}

void Session::save(const std::filesystem::path& path) const {
  io::write_safetensors(path, train::encode_snapshot(state_->layout.value(), state_->trained->snapshot()));
}

void Session::load(const std::filesystem::path& path) {
  const train::Checkpoint file(io::read_safetensors(path), path.string());
  const ParameterLayout& layout = state_->layout.value();
  const Snapshot loaded = file.has_training_state() ? file.snapshot(layout) : Snapshot{file.flat(layout)};
  const std::string& rule = state_->options.update.rule.name();
  require(loaded.rule.empty() || loaded.rule == rule,
          "{} holds the state of the optimizer {}, and this session has {}", path.string(), loaded.rule,
          rule);
  state_->trained->restore(loaded);
  state_->steps = loaded.update ? loaded.update->updates + loaded.update->skipped : 0;
}

}  // namespace kiln
