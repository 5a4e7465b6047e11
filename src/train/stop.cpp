#include "train/stop.h"

#include <atomic>
#include <csignal>

namespace kiln::train {
namespace {

std::atomic<bool> signalled = false;

}  // namespace

StopRequest::StopRequest(double time_limit_seconds) : time_limit_(time_limit_seconds) {
  signalled = false;
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1}) {
    struct sigaction action = {};
    action.sa_handler = [](int) { signalled = true; };
    action.sa_flags = SA_RESTART | (signal == SIGINT ? SA_RESETHAND : 0);
    ::sigaction(signal, &action, nullptr);
  }
}

bool StopRequest::operator()() const {
  return signalled || (time_limit_ > 0 && running_.seconds() >= time_limit_);
}

}  // namespace kiln::train
