#include "passes/image_pool.h"

#include "passes/pattern.h"

namespace kiln {

std::optional<ImagePool> ImagePool::of(Tensor x) {
  for (const OpNode* reader : x.graph().ops().readers(x)) {
    const auto* chain = reader->as<ops::Chain>();
    if (chain == nullptr || chain->takes_maximum || chain->space != x.shape() ||
        chain->results[0].shape() != Shape{x.shape()[0], 1, 1, x.channels()})
      continue;
    const std::vector<kernels::Statement>& lines = chain->formula.statements();
    if (lines.size() == 1) return ImagePool{chain->results[0], reader->layer()};
    if (lines.size() > 2 || lines[1].code != kernels::Code::multiply) continue;
    const bool squares = lines[1].a == lines[1].b;
    return ImagePool{chain->results[0], reader->layer(), squares ? 1 : lines[1].number, squares};
  }
  return std::nullopt;
}

void ImagePool::take_from(Tensor sums) const {
  Formula formula;
  Expression value = formula.load(sums);
  if (factor != 1) value = formula.apply(kernels::Code::multiply, value, factor);
  replace(OpNode(ops::Chain("join_parts", sums.shape(), formula, {value}, {result}), layer));
}

}  // namespace kiln
