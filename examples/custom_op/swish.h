#pragma once

#include "kiln/tensor.h"

/// x * sigmoid(x).
kiln::Tensor swish(kiln::Tensor x);
