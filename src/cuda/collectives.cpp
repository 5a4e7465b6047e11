#include "cuda/collectives.h"

#include <cstdlib>
#include <exception>

#include "base/check.h"
#include "base/console.h"

namespace kiln::cuda {
namespace {

using kernels::Traffic;

constexpr const char* kAlgorithm = "NCCL_ALGO";

// With any of these, somebody has chosen how to reduce, and a forced ring would undo it.
std::string own_site_choice() {
  for (const char* name : {kAlgorithm, "NCCL_TUNER_PLUGIN", "NCCL_COLLNET_ENABLE"}) {
    const char* found = std::getenv(name);
    const std::string value = found != nullptr ? found : "";
    if (!value.empty() && value != "0" && value != "none") return fmt::format("{}={}", name, value);
  }
  return "";
}

}  // namespace

// Aborts must be one group, or the first would wait for a collective that is pending on the other.
Collectives::~Collectives() {
  if (communicators_.size() < 2 || std::uncaught_exceptions() == 0) return;
  ncclGroupStart();
  communicators_.clear();
  cluster_.call_within_timeout(ncclGroupEnd, "NCCL to shut down");
}

// The environment is NCCL's only way to be told. It is changed here alone, before the loader's threads start.
// Ranks whose algorithms differ would hang, and mpirun forwards a variable to other hosts only if asked.
std::string Collectives::agree_on_site_choice() {
  std::string choice = cluster_.broadcast_text(own_site_choice());
  ::unsetenv(kAlgorithm);
  if (const size_t equals = choice.find('='); equals != std::string::npos)
    ::setenv(choice.substr(0, equals).c_str(), choice.substr(equals + 1).c_str(), /*overwrite=*/1);
  return choice;
}

const Communicator& Collectives::connect(Traffic traffic) {
  if (!site_choice_.empty()) return communicators_.begin()->second;
  if (communicators_.contains(traffic)) return communicators_.at(traffic);
  ncclUniqueId id{};
  // This is also where NCCL copies nccl.conf into the environment.
  if (cluster_.is_root()) check(ncclGetUniqueId(&id), "make a communicator's id");
  const std::string choice = agree_on_site_choice();
  const bool by_ring = choice.empty() && traffic == Traffic::gradients;
  if (by_ring) ::setenv(kAlgorithm, "Ring", /*overwrite=*/1);
  const Communicator& communicator = communicators_.try_emplace(traffic, cluster_, id).first->second;
  if (by_ring) ::unsetenv(kAlgorithm);
  site_choice_ = choice;
  prove(communicator);
  if (cluster_.size() > 1) {
    console::info("NCCL: {} ranks connected; {}", cluster_.size(),
                  by_ring          ? "gradients go by the ring"
                  : choice.empty() ? "NCCL chooses the algorithm for batch norm's statistics"
                                   : "following " + choice);
  }
  return communicator;
}

// NCCL opens its transports in the first collective. So a bad network shows now, and their memory is counted.
void Collectives::prove(const Communicator& communicator) {
  float count = 1;
  const Buffer buffer = device_.allocate(sizeof count, Memory::device);
  device_.copy_now(buffer.get(), &count, sizeof count);
  communicator.all_reduce({.dtype = DType::fp32, .count = 1, .data = buffer.get()}, stream_);
  device_.synchronize();
  device_.copy_now(&count, buffer.get(), sizeof count);
  require(count == static_cast<float>(cluster_.size()), "NCCL's first sum counted {} of the {} ranks", count,
          cluster_.size());
}

void Collectives::check_health() const {
  for (const auto& [traffic, communicator] : communicators_) communicator.check_health();
}

}  // namespace kiln::cuda
