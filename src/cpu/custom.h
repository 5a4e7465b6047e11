#pragma once

#include "kiln/custom_kernel.h"

namespace kiln::cpu {

void run(const CustomKernel& k);

}  // namespace kiln::cpu
