// A classifier's op graph as an ONNX file that takes any batch size.
#pragma once

#include <functional>

#include "graph/parameters.h"
#include "onnx/writer.h"

namespace kiln::onnx {

struct Network {
  std::string name;
  Shape image;                            ///< Height, width and channels.
  std::function<Tensor(Tensor)> forward;  ///< From a batch of them, normalised, to [batch, classes].
  ParameterLayout layout;
  std::span<const float> weights;
  std::string producer_version;
  std::map<std::string, std::string> metadata;
};

/// Its input, "input", is NCHW, and its output is "logits". Throws an Error that names an op with no ONNX
/// form.
std::string encode(const Network& network);

}  // namespace kiln::onnx
