#pragma once

#include "kiln/tensor.h"

/// x / (1 + |x|).
kiln::Tensor softsign(kiln::Tensor x);
