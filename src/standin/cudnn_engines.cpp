#include "standin/cudnn_engines.h"

#include <algorithm>

namespace kiln::standin {
namespace {

// As the real library has it with no device: a prologue or a sum by channel only in fp16, and the vectors of
// a prologue or a bias only in the convolution's own type.
bool supports_stages(const Operation& operation, Number number, const Machine& machine) {
  const bool reduces = std::ranges::any_of(operation.after, &Stage::reduces);
  const bool has_all = number == Number::fp16 || (number == Number::bf16 && machine.bf16_fusions != 0);
  if ((reduces || !operation.before.empty()) && !has_all) return false;
  const auto in_own_type = [&](const Stage& stage) {
    return std::ranges::all_of(
        stage.inputs, [&](const Tensor& input) { return input.is_virtual || input.layout.number == number; });
  };
  return std::ranges::all_of(operation.before, in_own_type) &&
         (reduces || std::ranges::all_of(operation.after, in_own_type));
}

}  // namespace

bool Engine::supports(const Operation& operation, const Machine& machine) const {
  const Number number = operation.tensors[kW].layout.number;
  for (const Tensor& tensor : operation.tensors) {
    if (!tensor.is_virtual && tensor.layout.number != number) return false;
    if (tensor_cores && tensor.alignment < 16) return false;
  }
  if (number == Number::bf16 && machine.compute_capability < 80) return false;
  if (operation.compute_type != CUDNN_DATA_FLOAT) return false;
  if (nondeterministic && operation.convolution.pass == Pass::forward) return false;
  return supports_stages(operation, number, machine);
}

std::vector<cudnnBackendNumericalNote_t> Engine::notes() const {
  std::vector<cudnnBackendNumericalNote_t> notes;
  if (tensor_cores) notes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  if (nondeterministic) notes.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  if (sums_in_16_bits) notes.push_back(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION);
  return notes;
}

int64_t Engine::workspace_bytes(const Operation& operation) const {
  const Convolution& convolution = operation.convolution;
  const auto output_bytes = static_cast<int64_t>(convolution.tensors[convolution.output()].span_bytes());
  return output_copies == 0 ? 0 : output_copies * output_bytes + 131;
}

double Engine::microseconds(const Operation& operation) const {
  return relative_time * (5 + static_cast<double>(operation.convolution.multiplications()) / 4e8) +
         (operation.fused() ? 0.5 : 0);
}

std::vector<int64_t> propose_engines(const Operation& operation, cudnnBackendHeurMode_t mode,
                                     const Machine& machine) {
  std::vector<int64_t> indices;
  for (int64_t index = 0; index < std::ssize(kEngines); ++index) {
    const bool is_fallback = index == std::ssize(kEngines) - 1;
    if (is_fallback == (mode == CUDNN_HEUR_MODE_FALLBACK) && kEngines[index].supports(operation, machine)) {
      indices.push_back(index);
    }
  }
  return indices;
}

}  // namespace kiln::standin
