#include "standin/control.h"

#include <charconv>
#include <cstdlib>
#include <string_view>

#include "base/check.h"
#include "standin/runtime.h"

namespace kiln::standin {
namespace {

const char* variable(const std::string& name) { return std::getenv(("KILN_STANDIN_" + name).c_str()); }

template <class Number>
void read(const std::string& name, Number& value) {
  const char* found = variable(name);
  if (found == nullptr) return;
  const std::string_view text = found;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  require(error == std::errc() && end == text.end(), "KILN_STANDIN_{} is '{}', not a number", name, text);
}

Occurrence occurrence(const std::string& name) {
  if (const char* text = variable(name); text != nullptr && std::string_view(text) == "all") return kAlways;
  Occurrence value = kNever;
  read(name, value);
  return value;
}

bool rank_is_faulty() {
  const char* faulty = variable("FAULTY_RANK");
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  return faulty == nullptr || std::string_view(faulty) == (rank == nullptr ? "0" : rank);
}

}  // namespace

Settings settings_from_environment() {
  Settings settings;
  read("SEED", settings.seed);
  read("DEVICES", settings.machine.devices);
  read("COMPUTE_CAPABILITY", settings.machine.compute_capability);
  read("MULTIPROCESSORS", settings.machine.multiprocessors);
  read("MEMORY_BYTES", settings.machine.memory_bytes);
  read("DRIVER_VERSION", settings.machine.driver_version);
  read("OLDEST_BUILT_FOR", settings.machine.oldest_built_for);
  read("LIBRARY_BYTES", settings.machine.library_bytes);
  read("COMPILE_MILLISECONDS", settings.machine.compile_milliseconds);
  read("BF16_FUSIONS", settings.machine.bf16_fusions);
  read("RANK_TIMEOUT_SECONDS", settings.rank_timeout_seconds);
  if (rank_is_faulty()) {
    settings.faults = {.drop_wait = occurrence("DROP_WAIT"),
                       .swap_strides = occurrence("SWAP_STRIDES"),
                       .flip_transpose = occurrence("FLIP_TRANSPOSE"),
                       .infinite_forward = occurrence("INFINITE_FORWARD"),
                       .infinite_weight_gradient = occurrence("INFINITE_WEIGHT_GRADIENT"),
                       .stall_connection = occurrence("STALL_CONNECTION")};
  }
  return settings;
}

void reset(const Settings& settings) {
  const std::scoped_lock lock(runtime_mutex);
  restart_runtime(settings);
}

void plant(const Faults& faults) {
  const std::scoped_lock lock(runtime_mutex);
  runtime().settings.faults = faults;
  runtime().counters_at_planting = runtime().counters;
}

Counters counters() {
  const std::scoped_lock lock(runtime_mutex);
  return runtime().counters;
}

std::vector<std::string> violations() {
  const std::scoped_lock lock(runtime_mutex);
  return runtime().violations;
}

}  // namespace kiln::standin
