// The update's part of a training step: its options, each tensor's settings, and its launches.
#pragma once

#include <optional>

#include "graph/parameters.h"
#include "kernels/update.h"
#include "kiln/update_rule.h"

namespace kiln {

/// Each takes in the one before.
enum class Decayed {
  filters,  ///< Of convolutions.
  weights,  ///< The matrices of dense layers too.
  all,      ///< Biases and batch norm's scale and shift too.
};

/// Other settings for the trainable tensors whose names hold a match of a regular expression.
struct ParameterGroup {
  std::string pattern;
  std::optional<float> lr_factor = {};
  std::optional<float> weight_decay = {};
};

struct UpdateOptions {
  UpdateRule rule = find_rule("nesterov");
  float weight_decay = 0;
  Decayed decayed = Decayed::weights;
  std::vector<ParameterGroup> groups = {};  ///< Where two set the same thing, the later wins.
  float max_norm = 0;                       ///< 0 for no clipping.
  float bn_momentum = 0.1F;
  float average_decay = 0;   ///< For each update; 0 for no EMA.
  int average_interval = 1;  ///< Updates to a move of the EMA.
  bool average_statistics = true;
  DType moment_dtype = DType::fp32;  ///< Or bf16, which is rounded stochastically.
  /// Whether the gradients of filters and matrices stay in the 16-bit type that backward wrote them in.
  bool half_gradients = false;
  kernels::LossScalePolicy loss_scale;
};

kernels::ErasedRule erase(const UpdateRule& rule);

/// For each of the layout's parameters, by name.
std::map<std::string, kernels::TensorSettings> tensor_settings(const ParameterLayout& layout,
                                                               const UpdateOptions& options);

/// Emits the update, in the layer "optimizer". The gradient buffer holds the sum over `batches` batches.
void emit_update(Graph& graph, const ParameterLayout& layout, const UpdateOptions& options, int batches,
                 Tensor lr);

struct UpdateCost {
  int launches = 0;
  /// For each element of the flat buffers. An EMA that moves now and then counts for its share.
  double bytes_moved = 0;
  double state_bytes = 0;  ///< Of the rule's slots.

  /// Such as "2 launches, 34.1 bytes moved and 4 of state a parameter".
  std::string description() const;
};

/// Counted from the operands of the update's launches in `step`.
UpdateCost update_cost(const Program& step, const ParameterLayout& layout, const UpdateOptions& options);

}  // namespace kiln
