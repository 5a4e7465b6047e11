// A training loop of your own, on one device: you supply the batches and the learning rate.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/ops.h"
#include "kiln/task.h"

namespace kiln {

/// One input of a batch. It only points at the values, which must last until the call that takes it returns.
struct HostArray {
  HostArray(std::span<const float> values, Shape shape)
      : HostArray(DType::fp32, std::as_bytes(values), std::move(shape)) {}
  HostArray(std::span<const uint8_t> values, Shape shape)
      : HostArray(DType::uint8, std::as_bytes(values), std::move(shape)) {}
  /// As `cross_entropy` takes them.
  HostArray(std::span<const ClassTarget> targets)
      : HostArray(DType::uint8, std::as_bytes(targets), {std::ssize(targets), sizeof(ClassTarget)}) {}
  /// Throws if the shape is not that of the bytes.
  HostArray(DType dtype, std::span<const std::byte> bytes, Shape shape);

  DType dtype;
  std::span<const std::byte> bytes;
  Shape shape;
};

using HostBatch = std::vector<HostArray>;

struct SessionOptions {
  std::string device = "auto";          ///< Or "cuda" or "cpu".
  std::optional<DType> precision = {};  ///< By default bf16 on a GPU (fp16 before sm_80), else fp32.
  int threads = 0;                      ///< Of the CPU back end; 0 is all.
  uint64_t seed = 0;                    ///< Of the first weights and of dropout.

  std::string optimizer = "nesterov";  ///< Any name that --opt takes, registered rules included.
  std::map<std::string, double> hyperparameters = {};
  float weight_decay = 0;  ///< Of filters and matrices.
  float max_norm = 0;      ///< Of the gradient; 0 for no clipping.
};

struct StepResult {
  float loss;
  std::map<std::string, float> terms;  ///< Those of the Loss.
  /// Whether the gradient overflowed, so that nothing was updated. In fp16 that lowers the loss scale.
  bool skipped;
};

/// A model's weights and optimizer state, and its compiled training step.
class Session {
 public:
  /// Each is given a tensor for each array of the batch. Parameters are found by their names in the scope.
  using LossFunction = std::function<Loss(const Scope&, const std::vector<Tensor>&)>;
  using Function = std::function<std::vector<Tensor>(const Scope&, const std::vector<Tensor>&)>;

  /// Compiles the step for batches of the shapes of `example`, and draws the first weights.
  Session(LossFunction loss, const HostBatch& example, const SessionOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// Forward, backward and the update. A batch of other shapes than the last has the step compiled again.
  /// Throws, and changes nothing, if a label is not one of the classes.
  /// Throws if the gradient has not been finite for 20 steps and no lower loss scale is left to try.
  StepResult step(const HostBatch& batch, float lr);
  /// Over the session's life, and that of the files which it has loaded.
  int64_t steps() const;

  /// Runs a function of the current weights in inference mode, and returns its results as fp32. It must not
  /// outlive the session.
  using Evaluator = std::function<std::vector<std::vector<float>>(const HostBatch&)>;
  /// The function is compiled once for each set of shapes that it meets.
  Evaluator evaluator(Function function);

  /// For an optimizer that evaluates other weights than it trains, as `schedulefree` does: takes batch norm's
  /// statistics for those weights over some training batches. `evaluator` and `save` use them until the next
  /// step. With any other optimizer this does nothing.
  void retake_statistics(const std::vector<HostBatch>& batches);

  /// Writes the weights, under their names and in PyTorch's layout, and the optimizer's state, as
  /// safetensors.
  void save(const std::filesystem::path& path) const;
  /// Continues from such a file. One with weights alone starts the optimizer afresh.
  void load(const std::filesystem::path& path);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln
