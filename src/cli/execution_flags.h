// The flags of every command that computes. Each group points into its owner.
#pragma once

#include "cli/command.h"
#include "cli/optimizer_flags.h"
#include "cli/size_flags.h"
#include "cli/task_flags.h"
#include "comm/world.h"
#include "step/execution.h"
#include "step/task_graphs.h"

namespace kiln::cli {

inline constexpr Range kBatchRange{1, 1 << 20};

Flag json_flag(bool& json);
Flag device_flag(std::string& device);
Flag timeout_flag(double& seconds);
Flag tune_seconds_flag(double& seconds);
Flag explain_engines_flag(bool& explain);
/// `name` is "fp32", "bf16" or "fp16"; nothing for "auto".
std::optional<DType> parse_precision(const std::string& name);

/// The switches that `kiln plan` shares with the commands that compute.
class RewriteFlags {
 public:
  Flag gram_tail_flag();
  Flag own_products_flag();
  Flag own_depthwise_flag();
  void apply(CompileOptions& options) const;

 private:
  std::string gram_tail_ = "auto";
  bool no_own_products_ = false;
  bool no_own_depthwise_ = false;
};

class ExecutionFlags {
 public:
  FlagGroup group();
  /// Joins the other ranks, if there are any.
  Cluster& join() const { return world(timeout_seconds_); }
  /// Joins them, and opens the device.
  Execution open() const;

 private:
  ExecutionOptions options_;
  RewriteFlags rewrites_;
  std::string precision_ = "auto";
  double timeout_seconds_ = kDefaultTimeoutSeconds;
  bool no_tf32_ = false;
  bool no_graph_ = false;
  bool no_fused_engines_ = false;
  bool no_engine_cache_ = false;
  bool no_fuse_ = false;
  bool no_reuse_ = false;
};

/// A model and a batch size, for the commands that need no data.
struct WorkloadFlags {
  std::string model;
  int batch = 32;
  SizeFlags image_size;
  std::optional<int> classes;
  std::optional<int> channels;
  std::optional<double> drop_path;
  bool no_average = false;
  /// Those of a typical run, so that the step measured is one that people train with.
  OptimizerFlags optimizer{0.9999F};
  std::shared_ptr<TaskFlags> tasks = std::make_shared<TaskFlags>(TaskFlags::Kinds::model);

  FlagGroup group();
  TaskSetup setup() const;
  /// Configured with `setup`. Throws if it cannot take the batch size.
  std::unique_ptr<Task> task() const;
  /// Sets all but the loss scale.
  void configure(UpdateOptions& update) const;
};

}  // namespace kiln::cli
