#include "standin/cudnn_engines.h"

#include <algorithm>

namespace kiln::standin {

bool Engine::supports(const Operation& operation, int compute_capability) const {
  const auto& [x, w, y] = operation.convolution.tensors;
  if (x.number != w.number || x.number != y.number) return false;
  if (x.number == Number::bf16 && compute_capability < 80) return false;
  if (operation.compute_type != CUDNN_DATA_FLOAT) return false;
  if (nondeterministic && operation.convolution.pass == Pass::forward) return false;
  return !tensor_cores || std::ranges::min(operation.alignments) >= 16;
}

std::vector<cudnnBackendNumericalNote_t> Engine::notes() const {
  std::vector<cudnnBackendNumericalNote_t> notes;
  if (tensor_cores) notes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  if (nondeterministic) notes.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  return notes;
}

int64_t Engine::workspace_bytes(const Operation& operation) const {
  const Convolution& convolution = operation.convolution;
  const auto output_bytes = static_cast<int64_t>(convolution.tensors[convolution.output()].span_bytes());
  return output_copies == 0 ? 0 : output_copies * output_bytes + 131;
}

double Engine::microseconds(const Operation& operation) const {
  return relative_time * (5 + static_cast<double>(operation.convolution.multiplications()) / 4e8);
}

std::vector<int64_t> propose_engines(const Operation& operation, cudnnBackendHeurMode_t mode,
                                     int compute_capability) {
  std::vector<int64_t> indices;
  for (int64_t index = 0; index < std::ssize(kEngines); ++index) {
    const bool is_fallback = index == std::ssize(kEngines) - 1;
    if (is_fallback == (mode == CUDNN_HEUR_MODE_FALLBACK) &&
        kEngines[index].supports(operation, compute_capability)) {
      indices.push_back(index);
    }
  }
  return indices;
}

}  // namespace kiln::standin
