// The checkpoint format; docs/checkpoints.md describes it.
#pragma once

#include "io/safetensors.h"
#include "step/training_state.h"
#include "train/description_format.h"
#include "train/progress.h"

namespace kiln::train {

inline constexpr int kCheckpointVersion = 3;
/// What the names of the EMA's tensors start with. The weights to evaluate have no prefix.
inline constexpr std::string_view kAveragePrefix = "ema.";
/// Ends the names of the tensors that an export adds for timm's sake, and that the description makes
/// redundant.
inline constexpr std::string_view kSlopeSuffix = ".act.weight";

/// Weights and their training state, with no word of the model or the run.
io::TensorFile encode_snapshot(const ParameterLayout& layout, const Snapshot& state);
/// A model without its training state.
io::TensorFile encode_weights(const ModelDescription& description, const ParameterLayout& layout,
                              std::span<const float> weights);
io::TensorFile encode_checkpoint(const ModelDescription& description, const ParameterLayout& layout,
                                 const Snapshot& state, const Progress& progress);

/// A safetensors file of kiln's, or of anyone's who uses timm's names and layout.
class Checkpoint {
 public:
  /// `name` is what errors call it. Refuses a file from a newer kiln.
  Checkpoint(io::TensorFile file, std::string name);

  const std::string& name() const { return name_; }
  const io::TensorFile& file() const { return file_; }

  /// Nothing if kiln did not write the file.
  std::optional<ModelDescription> description() const;
  Progress progress() const;
  /// The name of the optimizer rule that trained it.
  std::string rule() const;

  bool has_training_state() const;
  bool has_average() const;
  /// The names of the file's model tensors that `layout` has no place for.
  std::vector<std::string> foreign_tensors(const ParameterLayout& layout) const;
  /// The tensors under `prefix` as a flat buffer. Throws, listing them, if any differ from the model's.
  std::vector<float> flat(const ParameterLayout& layout, std::string_view prefix = "") const;
  Snapshot snapshot(const ParameterLayout& layout) const;

 private:
  io::TensorFile file_;
  std::string name_;
};

}  // namespace kiln::train
