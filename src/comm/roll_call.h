#pragma once

#include <string>
#include <vector>

namespace kiln {

/// Finds out who is holding up a collective, which the collective itself cannot tell. Ranks that have
/// waited half the timeout keep saying so to ranks 0 and 1; whoever those two do not hear from is missing.
/// Two listen, because one of them may be the missing one. A healthy job sends nothing.
class RollCall {
 public:
  /// `hosts` has an entry for each rank.
  RollCall(int rank, std::vector<std::string> hosts, double timeout_seconds);

  /// Call again and again during a wait. Returns who is missing once it is time to give up, and "" before.
  std::string poll(double seconds_waited);

 private:
  void announce();
  void listen();
  std::string absentees() const;

  int rank_;
  std::vector<std::string> hosts_;
  double timeout_;
  double announced_at_ = 0;
  std::vector<double> heard_at_;
};

}  // namespace kiln
