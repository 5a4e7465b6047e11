// From a chain to the program that the kernel interprets.
#include <cstddef>

#include "ops/chain.h"

namespace kiln::ops {
namespace {

using kernels::Pointwise;
using kernels::Statement;

// Joins the adjacent axes that every operand either spans or lacks alike, so that most chains have one.
bool lay_out_axes(const Chain& chain, Pointwise& kernel) {
  std::vector<std::pair<Pointwise::Operand*, Tensor>> operands;
  for (const Tensor input : chain.inputs()) operands.emplace_back(&kernel.inputs[operands.size()], input);
  for (size_t i = 0; i < chain.results.size(); ++i)
    operands.emplace_back(&kernel.outputs[i], chain.results[i]);
  for (const auto& [operand, tensor] : operands) operand->dtype = tensor.dtype();

  std::ranges::fill(kernel.extents, 1);
  std::vector<uint32_t> strides(operands.size(), 1);
  std::vector<bool> lacked_before;
  int place = Pointwise::kAxes;
  for (size_t axis = chain.space.size(); axis-- > 0;) {
    if (chain.space[axis] == 1) continue;
    std::vector<bool> lacked(operands.size());
    for (size_t i = 0; i < lacked.size(); ++i)
      lacked[i] = (chain.missing_axes(operands[i].second) >> axis & 1) != 0;
    const bool is_new = lacked != lacked_before;
    if (is_new && --place < 0) return false;
    const auto extent = static_cast<uint32_t>(chain.space[axis]);
    kernel.extents[place] *= extent;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (is_new) operands[i].first->strides[place] = lacked[i] ? 0 : strides[i];
      if (!lacked[i]) strides[i] *= extent;
      if (lacked[i] && i >= chain.formula.inputs().size()) kernel.reduced_axes |= 1U << place;
    }
    lacked_before = std::move(lacked);
  }
  return true;
}

// Gives a slot to each value that any but the next statement reads, for as long as one does.
int assign_slots(std::vector<Statement>& program, int first_free) {
  std::vector<size_t> last_reader(program.size());
  for (size_t i = 0; i < program.size(); ++i) {
    for (const uint16_t source : {program[i].a, program[i].b}) {
      if (source != Statement::kNumber) last_reader[source] = i;
    }
  }
  std::vector<size_t> busy_until;
  for (size_t i = 0; i < program.size(); ++i) {
    if (last_reader[i] <= i + 1) continue;
    auto slot = std::ranges::find_if(busy_until, [&](size_t until) { return until <= i; });
    if (slot == busy_until.end()) slot = busy_until.emplace(slot);
    *slot = last_reader[i];
    program[i].slot = static_cast<uint8_t>(first_free + (slot - busy_until.begin()));
  }
  return first_free + static_cast<int>(busy_until.size());
}

template <class Field>
size_t place_of(const Pointwise& kernel, const Field& field) {
  return reinterpret_cast<const std::byte*>(&field) - reinterpret_cast<const std::byte*>(&kernel);
}

}  // namespace

std::optional<Pointwise> Chain::kernel() const {
  if (std::max(formula.inputs().size(), results.size()) > Pointwise::kMaxOperands) return std::nullopt;
  Pointwise made{
      .takes_maximum = takes_maximum, .output_count = static_cast<int>(results.size()), .own = formula.own()};
  std::vector<Statement> program = formula.statements();
  for (size_t i = 0; i < results.size(); ++i) {
    uint16_t line = values[i].line;
    if (program[line].output != Statement::kNone) {
      program.push_back({.code = kernels::Code::copy, .a = line});
      line = static_cast<uint16_t>(program.size() - 1);
    }
    program[line].output = static_cast<uint8_t>(i);
    made.outputs[i].reduced = is_reduced(results[i]);
    if (made.outputs[i].reduced) made.outputs[i].slot = static_cast<uint8_t>(made.slots++);
  }
  if (program.size() > Pointwise::kMaxStatements) return std::nullopt;
  made.slots = assign_slots(program, made.slots);
  if (made.slots > Pointwise::kMaxSlots || !lay_out_axes(*this, made)) return std::nullopt;
  made.length = static_cast<int>(program.size());
  std::ranges::copy(program, made.program);
  return made;
}

void Chain::lower() const {
  const Tensors& sources = formula.inputs();
  Graph& graph = sources[0].graph();
  const bool changes_nothing = std::ranges::all_of(formula.statements(), [](const Statement& line) {
    return line.code == kernels::Code::load || line.code == kernels::Code::detach;
  });
  if (changes_nothing && results.size() == 1 && !is_reduced(results[0]) &&
      type_of(results[0]) == type_of(sources[0]))
    return lower_as_view(results[0], sources[0]);

  const std::optional<Pointwise> made = kernel();
  if (!made)
    fail("{}: {} broadcasts along more than {} groups of axes", graph.layer(), label, Pointwise::kAxes);
  const Pointwise& k = *made;
  const auto call = emit(graph, k);
  std::vector<LaunchNode::Operand>& operands = call.node().operands;
  for (size_t i = 0; i < sources.size(); ++i)
    operands.push_back({place_of(k, k.inputs[i].data), sources[i], Access::read});
  for (size_t i = 0; i < results.size(); ++i)
    operands.push_back({place_of(k, k.outputs[i].data), results[i], Access::write});

  // Every input has been read by the time that the last value is stored.
  const size_t last = k.program[k.length - 1].output;
  const auto spent = std::ranges::find_if(sources, [&](Tensor source) {
    return type_of(source) == type_of(results[last]) && graph.ops().readers(source).size() <= 1;
  });
  if (spent != sources.end() && !is_reduced(results[last]))
    operands[sources.size() + last].may_overwrite = operands[spent - sources.begin()].field;

  if (k.groups() == 1) return;
  call.updates(&Pointwise::ticket, graph.ticket());
  call.writes(&Pointwise::partials, {DType::fp32, {k.kept_elements() * k.groups() * k.output_count}});
}

}  // namespace kiln::ops
