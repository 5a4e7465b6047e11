#pragma once

#include "cuda/workbench.h"
#include "kernels/depthwise.h"
#include "kernels/products.h"
#include "runtime/program.h"

namespace kiln::cuda {

/// A fused kernel of kiln's own, and the launches that it would replace, on the same operands.
class Heat : public Workbench {
 public:
  virtual ~Heat() = default;

  void run_own() const {
    for (const Launch& launch : own_) launch();
  }
  /// Runs the kernel. Whether it writes what those launches do, up to rounding.
  virtual bool is_right() = 0;

 protected:
  Heat(Device& device, DType precision) : Workbench(device, precision), device_(device) {}

  void enter(const KernelCall& call) {
    own_.push_back(device_.intercepted({.call = call}, device_.prepare(call, Stream::compute)));
  }

 private:
  Device& device_;
  std::vector<Launch> own_;
};

/// Such as "product_sums+add bf16 256x56x56x64 to 256". No two problems share one.
std::string heat_name(const kernels::ProductProblem& problem);
std::string heat_name(const kernels::DepthwiseProblem& problem);

std::unique_ptr<Heat> make_heat(Device& device, const kernels::ProductProblem& problem);
std::unique_ptr<Heat> make_heat(Device& device, const kernels::DepthwiseProblem& problem);

}  // namespace kiln::cuda
