// Choosing cuDNN's engines by trying them. A fused engine is used only if it has given the results of the
// launches that it replaces, and in less time, on this kind of card and at this very size.
#pragma once

#include "cuda/choices.h"
#include "cuda/libraries.h"

namespace kiln::cuda {

class Rehearsal;

class Tuner : public EngineAdvisor {
 public:
  /// `stream` is the device's compute stream. Every rank must construct one together.
  Tuner(Device& device, Cluster& cluster, const cudaDeviceProp& card, cudaStream_t stream,
        const Workspace& workspace, const DeviceOptions& options);

  bool recommends(const kernels::ConvProblem& problem) override;
  /// See Device::tune. Ranks with the same card divide the work, and all end with the same choices.
  void tune();
  /// A plain convolution that has not been tuned is timed here, on its own operands.
  Launch prepare(const kernels::FusedConvolution& call, cudaStream_t stream);

 private:
  using Problems = std::set<kernels::ConvProblem>;

  void ask(const kernels::ConvProblem& problem);
  /// In milliseconds; minus infinity with no engine.
  float saving(const kernels::ConvProblem& problem) const;
  /// For a prologue, that of forward and the filter gradient together.
  float joint_saving(const kernels::ConvProblem& problem) const;
  bool pays(const kernels::ConvProblem& problem) const;

  void settle(const Problems& problems);
  void share(const Problems& problems);
  void veto_unloadable(const Problems& fused);
  void rehearse(const kernels::ConvProblem& problem);
  /// Records the fastest of the engines that run and, if there is a `judge`, satisfy it.
  void choose(const kernels::FusedConvolution& call, const std::vector<Engine>& engines, Rehearsal* judge);
  /// Builds the plan of the recorded choice, and returns whether there is one now.
  bool load(const kernels::ConvProblem& problem);
  float milliseconds(const Launch& launch) const;
  void recover() const;

  Device& device_;
  Cluster& cluster_;
  cudaStream_t stream_;
  DeviceOptions options_;
  Cudnn cudnn_;
  Choices choices_;
  // This rank's place among those with the same set-up, and their number.
  int place_ = 0;
  int peers_ = 0;
  Problems asked_;
  Problems settled_;
  std::map<std::string, int> setbacks_;  // This rank's, by kind, since they were last logged.
  std::map<kernels::ConvProblem, Descriptor> plans_;
};

}  // namespace kiln::cuda
