// timm's folder of weights: model.safetensors and config.json. docs/timm.md describes what is kept.
#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "train/description.h"

namespace kiln::train {

inline constexpr const char* kTimmWeights = "model.safetensors";
inline constexpr const char* kTimmConfig = "config.json";
/// In an export: the classes in the order of the outputs, for timm's --class-map.
inline constexpr const char* kTimmClassMap = "class_map.txt";

/// What timm builds its networks with, and its config.json has no field for.
inline constexpr double kTimmLeakySlope = 0.01;

/// The options with which kiln's `model` is timm's.
ModelOptions timm_options(const std::string& model);

/// `exported` is the description in the weights' metadata, if kiln wrote them; it gives what the file cannot
/// say.
ModelDescription read_timm_config(const std::filesystem::path& path,
                                  const std::optional<ModelDescription>& exported);

/// `weights` is a flat buffer of the description's model.
void write_timm_folder(const std::filesystem::path& folder, ModelDescription description,
                       std::span<const float> weights);

}  // namespace kiln::train
