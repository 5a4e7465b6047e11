#pragma once

#include "kiln/matrix_rule.h"

namespace kiln {

/// Vyas et al., 2024: AdamW in the eigenvectors of the gradient's covariances, of its rows and of its
/// columns. Each basis starts as the identity, and follows its covariance by one round of power iteration at
/// a refresh.
struct Soap : MatrixRule {
  float beta1 = 0.95F;
  float beta2 = 0.95F;
  float eps = 1e-8F;
  float refresh_every = 10;
  float max_side = 1024;  ///< A longer side keeps the identity, and no covariance.

  Tensor transform(Tensor gradient, MatrixStep& step) const {
    const Side left = side(step, "left", step.rows());
    const Side right = side(step, "right", step.columns());
    const auto rotated = [&](Tensor x, bool back) {
      if (left.basis) x = matmul(back ? transpose(*left.basis) : *left.basis, x);
      return right.basis ? matmul(x, back ? *right.basis : transpose(*right.basis)) : x;
    };
    const auto follow = [](Tensor& average, Tensor value, float beta) {
      return average = beta * average + (1 - beta) * value;
    };
    const Tensor mean = follow(step.state("mean"), gradient, beta1);
    const Tensor square = follow(step.state("square"), pow(rotated(gradient, false), 2), beta2);
    if (left.basis) follow(*left.covariance, matmul(gradient, transpose(gradient)), beta2);
    if (right.basis) follow(*right.covariance, matmul(transpose(gradient), gradient), beta2);
    const Tensor size = sqrt(square / step.bias_correction(beta2)) + eps;
    return rotated(rotated(mean, false) / step.bias_correction(beta1) / size, true);
  }

  int interval() const { return static_cast<int>(refresh_every); }

  void refresh(MatrixStep& step) const {
    for (const Side& one : {side(step, "left", step.rows()), side(step, "right", step.columns())}) {
      if (!one.basis) continue;
      const Tensor covariance = *one.covariance;
      const Tensor trace = sum(covariance * identity_like(covariance), {1, 2}, true);
      // The shift changes no eigenvector. It keeps the rows that no gradient has reached from becoming noise.
      *one.basis = orthonormal_rows(matmul(*one.basis, covariance) / (trace + 1e-30F) + 1e-4F * *one.basis);
    }
  }

 private:
  struct Side {
    Tensor* covariance = nullptr;
    Tensor* basis = nullptr;  ///< An eigenvector a row.
  };

  Side side(MatrixStep& step, const std::string& name, int64_t size) const {
    if (static_cast<float>(size) > max_side) return {};
    return {&step.state(name + "_covariance", size, size, MatrixStep::Start::zeros),
            &step.state(name + "_basis", size, size, MatrixStep::Start::identity)};
  }
};

}  // namespace kiln
