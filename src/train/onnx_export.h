#pragma once

#include "train/trained_model.h"

namespace kiln::train {

inline constexpr const char* kOnnxFile = "model.onnx";

/// Near the start of each ONNX file that kiln writes.
std::string onnx_mark();

/// A plain classifier as an ONNX file, whose metadata has its classes and preprocessing. docs/serving.md
/// lists the keys. Throws an Error that names an op with no ONNX form.
std::string encode_onnx(const TrainedModel& model, const std::string& kiln_version);

}  // namespace kiln::train
