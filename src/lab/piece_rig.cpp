#include "lab/piece_rig.h"

#include "step/synthetic.h"

namespace kiln::lab {
namespace {

Interval around(const Init& init) {
  // Clear of 0: such a scale would round a channel to one value, and leave a max pool nothing but ties.
  if (init.kind == Init::Kind::constant) return {init.scale + 0.25, init.scale + 0.75};
  if (init.kind == Init::Kind::whitening) return {-0.5, 0.5};
  const double bound = init.scale * (init.kind == Init::Kind::normal ? kUnitInterval.high : 1);
  return {-bound, bound};
}

}  // namespace

PieceRig::PieceRig(Device& device, const Piece& piece, PieceProgram compiled)
    : compiled_(std::move(compiled)), rig_(device, compiled_.program) {
  if (!compiled_.reads_batch) return;
  const SyntheticBatch batch(device, *piece.workload->task, piece.workload->batch);
  for (size_t i = 0; i < batch.inputs().size(); ++i) {
    const Span& span = compiled_.program.inputs[i];
    device.copy_now(rig_.address(span), batch.inputs()[i], span.bytes);
  }
}

void PieceRig::fill(Interval range, const PieceProgram& like) {
  uint64_t seed = 0;
  const auto draw = [&](const Place& array, Interval from, const Place& twin) {
    rig_[array].fill_random(from.low, from.high, ++seed, twin.dtype);
  };
  for (size_t i = 0; i < compiled_.inputs.size(); ++i) {
    const PieceProgram::Input& input = compiled_.inputs[i];
    draw(input.values, input.init ? around(*input.init) : range, like.inputs.at(i).values);
  }
  for (size_t i = 0; i < compiled_.results.size(); ++i) {
    for (const Place& term : compiled_.results[i].seeds) {
      // A loss's gradient is the loss scale, which is never near 0.
      draw(term, rig_[term].count == 1 ? Interval{64, 128} : kUnitInterval, like.results.at(i).values);
    }
  }
}

std::vector<std::vector<float>> PieceRig::read_results() {
  std::vector<std::vector<float>> results;
  results.reserve(compiled_.results.size());
  for (const PieceProgram::Result& result : compiled_.results) results.push_back(rig_[result.values].read());
  return results;
}

PieceRig::Values PieceRig::run() {
  rig_.run();
  Values values{read_results(), {}};
  for (const PieceProgram::Input& input : compiled_.inputs)
    values.gradients.push_back(input.gradient ? rig_[*input.gradient].read() : std::vector<float>());
  return values;
}

}  // namespace kiln::lab
