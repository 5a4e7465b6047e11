#include "comm/roll_call.h"

#include <fmt/core.h>
#include <mpi.h>

#include <algorithm>
#include <limits>

namespace kiln {
namespace {

constexpr int kListeners = 2;
constexpr int kTag = 1;

}  // namespace

RollCall::RollCall(int rank, std::vector<std::string> hosts, double timeout_seconds)
    : rank_(rank),
      hosts_(std::move(hosts)),
      timeout_(timeout_seconds),
      announced_at_(std::numeric_limits<double>::lowest()),
      heard_at_(hosts_.size(), announced_at_) {}

std::string RollCall::poll(double seconds_waited) {
  if (seconds_waited < timeout_ / 2) return "";
  announce();
  if (rank_ < kListeners) listen();
  // In turn, so that the best-informed rank speaks before the launcher ends them all.
  if (seconds_waited < timeout_ * (1 + 0.1 * std::min(rank_, kListeners))) return "";
  return rank_ < kListeners ? absentees()
                            : "ranks 0 and 1 did not end the job, so they may be the ones at fault";
}

void RollCall::announce() {
  if (MPI_Wtime() - announced_at_ < timeout_ / 16) return;
  announced_at_ = MPI_Wtime();
  for (int listener = 0; listener < std::min<int>(kListeners, std::ssize(hosts_)); ++listener) {
    if (listener == rank_) continue;
    MPI_Request request = MPI_REQUEST_NULL;
    if (MPI_Isend(nullptr, 0, MPI_BYTE, listener, kTag, MPI_COMM_WORLD, &request) == MPI_SUCCESS)
      MPI_Request_free(&request);
  }
}

void RollCall::listen() {
  int arrived = 0;
  MPI_Status status{};
  while (MPI_Iprobe(MPI_ANY_SOURCE, kTag, MPI_COMM_WORLD, &arrived, &status) == MPI_SUCCESS && arrived != 0) {
    MPI_Recv(nullptr, 0, MPI_BYTE, status.MPI_SOURCE, kTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    heard_at_[status.MPI_SOURCE] = MPI_Wtime();
  }
}

std::string RollCall::absentees() const {
  constexpr int kMaxNamed = 8;
  std::string names;
  int count = 0;
  for (int rank = 0; rank < std::ssize(hosts_); ++rank) {
    if (rank == rank_ || MPI_Wtime() - heard_at_[rank] < timeout_ / 4) continue;
    if (count++ < kMaxNamed)
      names += fmt::format("{}rank {} on {}", names.empty() ? "" : ", ", rank, hosts_[rank]);
  }
  if (count == 0) return "every rank is waiting too, so a GPU or the network between them is at fault";
  return fmt::format("no answer from {}{}", names,
                     count > kMaxNamed ? fmt::format(" and {} more", count - kMaxNamed) : "");
}

}  // namespace kiln
