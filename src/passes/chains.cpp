// Joins pointwise ops, so that the values between them are never stored.
#include <limits>

#include "ops/chain.h"
#include "passes/passes.h"
#include "passes/pattern.h"

namespace kiln {
namespace {

// `chain`, computing its input `link` for itself, if nothing else needs that and one kernel can do it all.
std::optional<ops::Chain> joined(const ops::Chain& chain, Tensor link, bool will_differentiate) {
  const auto* first = producer<ops::Chain>(link);
  if (first == nullptr || first->results.size() > 1 || first->is_reduced(link) || !has_one_use(link))
    return std::nullopt;
  const kernels::OwnFunctor& own = first->formula.own();
  if (own.name != nullptr && chain.formula.own().name != nullptr && own != chain.formula.own())
    return std::nullopt;
  if (elements(chain.space) > std::numeric_limits<int32_t>::max()) return std::nullopt;

  Formula formula;
  const std::vector<Expression> values = formula.include(chain.formula, chain.values, [&](Tensor input) {
    return input == link ? formula.include(first->formula, first->values)[0] : formula.load(input);
  });
  ops::Chain both(first->label + "+" + chain.label, chain.space, formula, values, chain.results);
  if (!both.kernel() || (will_differentiate && !both.gradient_fits())) return std::nullopt;
  return both;
}

}  // namespace

// From the last op back, so that all the readers of a value have joined one chain by the time that it is met.
void join_chains(Graph& graph, bool will_differentiate) {
  const auto grow = [&](ops::Chain chain) {
    for (size_t i = 0; i < chain.formula.inputs().size();) {
      std::optional<ops::Chain> longer = joined(chain, chain.formula.inputs()[i++], will_differentiate);
      if (!longer) continue;
      chain = std::move(*longer);
      replace(chain);
      i = 0;
    }
  };
  for_each_op<ops::Chain>(graph, grow, Order::backward);
}

}  // namespace kiln
