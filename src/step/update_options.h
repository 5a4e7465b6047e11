#pragma once

#include <map>
#include <optional>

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
  std::string rule = {};  ///< Empty to keep theirs.
  std::vector<std::pair<std::string, double>> hyperparameters = {};
  /// The schedule runs its whole course in this many epochs, and the rate is then 0.
  std::optional<double> schedule_epochs = {};
};

inline constexpr size_t kMaxShortSchedules = 3;

struct UpdateOptions {
  UpdateRule rule = find_rule("nesterov");
  float weight_decay = 0;
  Decayed decayed = Decayed::weights;
  std::vector<ParameterGroup> groups = {};      ///< Where two set the same thing, the later wins.
  std::map<std::string, float> lr_scales = {};  ///< By tensor: a factor on whatever rate the groups give it.
  float max_norm = 0;                           ///< 0 for no clipping.
  float bn_momentum = 0.1F;
  float average_decay = 0;   ///< For each update; 0 for no EMA.
  int average_interval = 1;  ///< Updates to a move of the EMA.
  bool average_statistics = true;
  DType moment_dtype = DType::fp32;  ///< Or bf16, which is rounded stochastically.
  /// Whether the gradients of filters and matrices stay in the 16-bit type that backward wrote them in.
  bool half_gradients = false;
  kernels::LossScalePolicy loss_scale;

  /// The distinct `schedule_epochs` of the groups, in order.
  std::vector<double> short_schedules() const;
};

kernels::ErasedRule erase(const UpdateRule& rule);

}  // namespace kiln
