#pragma once

#include "kiln/tensor.h"

// Each takes [rows, columns] to [rows].
kiln::Tensor naive_row_sums(kiln::Tensor x);
kiln::Tensor warp_row_sums(kiln::Tensor x, int block);
kiln::Tensor wide_row_sums(kiln::Tensor x, int block);
