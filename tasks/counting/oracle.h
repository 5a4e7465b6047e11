// The oracle of kiln/counting.h.
#pragma once

#include "kiln/counting.h"
#include "reference/ops.h"

namespace kiln::reference {

Array counting_views(const Array& images, const std::vector<Reduction>& methods);

/// The terms of CountingTerms, in order.
std::vector<Real> counting_loss(const Array& counts, double margin);

}  // namespace kiln::reference
