#pragma once

#include <utility>
#include <vector>

#include "cpu/memory.h"
#include "cpu/tile.h"

namespace kiln::cpu {

// Where an operand is when the work sees it: at its own address, or at a place in the workspace.
struct Place {
  void* own = nullptr;
  size_t offset = 0;
};

// One launch as a list of stages: conversions and reorders into the workspace, the work, and
// the same back out.
class Stages {
 public:
  explicit Stages(Workspace& workspace) : workspace_(workspace) {}

  Place scratch(size_t bytes) { return {nullptr, std::exchange(used_, used_ + align_up(bytes))}; }

  /// The workspace may still move, so addresses are looked up when a stage runs.
  auto resolver() const {
    return [&workspace = workspace_](Place place) {
      return place.own != nullptr ? place.own : workspace.data() + place.offset;
    };
  }

  /// `data`, seen as type `wanted`. A result is converted after the work, an input before it.
  Place as_type(const void* data, int64_t count, DType stored, DType wanted, bool is_result) {
    void* own = const_cast<void*>(data);
    if (stored == wanted) return {own};
    const Place copy = scratch(count * size_of(wanted));
    const auto at = resolver();
    if (is_result) {
      finally([=] { convert(wanted, at(copy), stored, own, count); });
    } else {
      then([=] { convert(stored, own, wanted, at(copy), count); });
    }
    return copy;
  }

  void then(Launch stage) { before_.push_back(std::move(stage)); }
  /// Runs after every `then`, and before the stages given to `finally` earlier.
  void finally(Launch stage) { after_.insert(after_.begin(), std::move(stage)); }

  Launch build() {
    workspace_.reserve(used_);
    before_.insert(before_.end(), after_.begin(), after_.end());
    return [stages = std::move(before_)] {
      for (const Launch& stage : stages) stage();
    };
  }

 private:
  Workspace& workspace_;
  size_t used_ = 0;
  std::vector<Launch> before_;
  std::vector<Launch> after_;
};

}  // namespace kiln::cpu
