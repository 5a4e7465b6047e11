// Choosing cuDNN's engines: which convolutions to try within the time, on which rank, and which fused ones
// pay.
#pragma once

#include <set>

#include "cuda/trials.h"

namespace kiln::cuda {

class Tuner : public EngineAdvisor {
 public:
  /// `stream` is the device's compute stream. Every rank must construct one together.
  Tuner(Device& device, Cluster& cluster, const cudaDeviceProp& card, cudaStream_t stream,
        const DeviceOptions& options);

  bool recommends(const kernels::ConvProblem& problem) override;
  /// See Device::tune. Ranks with the same card divide the work, and all end with the same choices.
  bool tune(const TuningLimits& limits);
  /// A plain convolution that has no engine yet gets one here, tried on its own operands.
  Launch prepare(const kernels::FusedConvolution& call, cudaStream_t stream);
  std::string describe_fused();

 private:
  using Problems = std::vector<kernels::ConvProblem>;

  /// In milliseconds; minus infinity with no engine.
  float saving(const kernels::ConvProblem& problem);
  /// For a prologue, that of forward and the filter gradient together.
  float joint_saving(const kernels::ConvProblem& problem);
  bool pays(const kernels::ConvProblem& problem);

  Problems take_agenda();
  Problems unfinished(const Problems& problems);
  void grow_workspace(const Problems& agenda, size_t spare_bytes);
  void pool_caches(const Problems& agenda);
  void adopt(const kernels::ConvProblem& problem, const std::string& text);
  bool work_through(const Problems& agenda, const TuningLimits& limits);
  void veto_unloadable(const Problems& agenda);
  void summarize(const Problems& agenda);
  std::string describe(const kernels::ConvProblem& problem, bool with_reasons);

  Cluster& cluster_;
  DeviceOptions options_;
  size_t card_bytes_;
  Cudnn cudnn_;
  FindingsCache cache_;
  Trials trials_;
  std::vector<int> team_;  ///< The ranks with the same set-up, this one among them.
  size_t place_ = 0;       ///< This rank's, in `team_`.
  double seconds_left_;

  std::set<kernels::ConvProblem> asked_;
  std::map<kernels::ConvShape, int>
      launches_;  ///< Of each shape, in the steps compiled since the last tuning.
  std::set<kernels::ConvProblem> settled_;
  std::set<kernels::ConvProblem> vetoed_;
};

}  // namespace kiln::cuda
