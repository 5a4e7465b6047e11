// Each op of kiln's as nodes of ONNX's.
#pragma once

#include "onnx/values.h"

namespace kiln::ops {
struct Chain;
struct Largest;
}  // namespace kiln::ops

namespace kiln::onnx {

/// Writes the op's nodes, and sets its results. Throws an Error if it has no ONNX form.
void translate(const OpNode& op, Values& values);

void translate(const ops::Chain& chain, Values& values);
void translate(const ops::Largest& op, Values& values);

}  // namespace kiln::onnx
