// Seeded random graphs of the algebra. Fused and unfused, on the CPU and on emulated CUDA, their values and
// gradients must be the oracle's.
#include <numeric>

#include "on_standin.h"

namespace kiln::reference {

Array log_softmax(const Array& x, int axis);  // It stands with its cases.

}  // namespace kiln::reference

namespace kiln::harness {
namespace {

const Shape& extents_of(const Tensor& x) { return x.shape(); }
const Shape& extents_of(const reference::Array& x) { return x.shape; }

enum GraphInput { kImage, kOtherImage, kGate, kColumn, kGamma, kBeta, kStatistic, kFilter };

std::vector<CaseInput> graph_inputs(int channels) {
  const Shape image{2, 3, 5, channels};
  return {{image},
          {image},
          {{2, 1, 1, channels}},
          {{3, 1, 1}},
          {{channels}, Kind::vector, 1, 0.2},
          {{channels}, Kind::vector},
          {{channels}, Kind::constant},
          {{channels, 3, 3, channels}, Kind::activation, 0, 0.15}};
}

// The same seed grows the same graph from tensors and from arrays. Each step keeps its values near 1 and
// inside its function's domain.
template <class Operand>
class RandomGraph {
 public:
  // In 16 bits, rounding would decide which side of a kink a value falls on, so there are none if `smooth`.
  RandomGraph(const std::vector<Operand>& inputs, uint64_t seed, bool smooth)
      : in_(inputs),
        pool_(inputs.begin(), inputs.begin() + kStatistic),
        random_(seed, RandomUse::synthetic),
        smooth_(smooth) {
    pool_.push_back(inputs[kImage]);
  }

  Operand grow(int steps) {
    for (int step = 0; step < steps; ++step) {
      const Operand x = pool_[pool_.size() - 1 - below(random_.chance(0.7) ? 1 : std::ssize(pool_))];
      const int kind = extents_of(x).empty() ? below(6) : below(12);
      pool_.push_back(kind < 3   ? function(x)
                      : kind < 6 ? arithmetic(x)
                      : kind < 7 ? reduction(x)
                      : kind < 9 ? rearranged(x)
                                 : layer(x));
    }
    // A second use of two earlier values, which keeps more of the graph alive.
    const Operand whole = mean(pool_[pool_.size() - 2 - below(steps - 1)]);
    return pool_.back() * (1 + 0.5F * tanh(partner(pool_.back()))) + whole;
  }

 private:
  using Choices = std::vector<std::function<Operand()>>;

  int below(int64_t count) { return static_cast<int>(random_.below(count)); }

  Operand any(Choices choices, const Choices& with_kinks = {}) {
    if (!smooth_) choices.insert(choices.end(), with_kinks.begin(), with_kinks.end());
    return choices[below(std::ssize(choices))]();
  }

  // An earlier value that broadcasts with `x`, which may be `x`.
  Operand partner(const Operand& x) {
    std::vector<Operand> fitting = pool_;
    std::erase_if(fitting, [&](const Operand& other) {
      const Shape& a = extents_of(x);
      const Shape& b = extents_of(other);
      const auto fit = [](int64_t m, int64_t n) { return m == n || m == 1 || n == 1; };
      return !std::equal(a.rbegin(), a.rbegin() + std::min(std::ssize(a), std::ssize(b)), b.rbegin(), fit);
    });
    return fitting[below(std::ssize(fitting))];
  }

  Operand function(const Operand& x) {
    return any(
        {[&] { return exp(tanh(x)); }, [&] { return log(x * x + 1); }, [&] { return sqrt(x * x + 0.5F); },
         [&] { return rsqrt(softplus(x) + 0.5F); }, [&] { return pow(sigmoid(x) + 0.5F, 1.7F); },
         [&] { return silu(x); }, [&] { return gelu(x); }, [&] { return 0.5F - x; },
         [&] { return -x / 1.5F; }, [&] { return x + 0.25F * stop_gradient(x); }},
        {[&] { return abs(x); }, [&] { return relu(x); }, [&] { return relu6(x * 3) / 3; },
         [&] { return hard_swish(x); }, [&] { return hard_sigmoid(x * 2); },
         [&] { return clamp(x, -0.7F, 1.3F); }, [&] { return maximum(x, 0.1F); }});
  }

  Operand arithmetic(const Operand& a) {
    const Operand b = partner(a);
    return any({[&] { return a + b; }, [&] { return a - 0.5F * b; }, [&] { return a * tanh(b); },
                [&] { return b / (a * a + 1); }},
               {[&] { return maximum(a, b); }, [&] { return minimum(a, b); }});
  }

  Operand reduction(const Operand& x) {
    std::vector<int> axes = shuffled_axes(x);
    axes.resize(1 + below(std::min<int64_t>(2, std::ssize(axes))));
    const bool keep = random_.chance(0.7);
    return any(
        {[&] { return mean(x, axes, keep); }, [&] { return tanh(0.2F * sum(x, axes, keep)); },
         [&] { return x - mean(x, axes, true) * 0.5F; }, [&] { return log_softmax(x, axes[0]) * 0.3F; }},
        {[&] { return max(x, axes, keep); }});
  }

  std::vector<int> shuffled_axes(const Operand& x) {
    std::vector<int> axes(extents_of(x).size());
    std::iota(axes.begin(), axes.end(), 0);
    for (int i = 1; i < std::ssize(axes); ++i) std::swap(axes[i], axes[below(i + 1)]);
    return axes;
  }

  Operand rearranged(const Operand& x) {
    const std::vector<int> axes = shuffled_axes(x);
    const int64_t extent = extents_of(x)[axes[0]];
    const int begin = below(extent);
    const int end = begin + 1 + below(extent - begin);
    Operand part = slice(x, axes[0], begin, end);
    return any({[&] { return permute(x, axes); }, [&] { return part; },
                [&] {
                  return concat(std::vector{sigmoid(part), x}, axes[0]);
                }});
  }

  // Products, and the ops that have fusions of their own.
  Operand layer(const Operand& x) {
    const Shape& shape = extents_of(x);
    if (shape != extents_of(in_[kImage]))
      return tanh(0.1F * (shape.size() > 1 ? matmul(x, transpose(silu(x))) : matmul(x, x)));
    const auto normalized = [&](const Operand& z) {
      return batch_norm(z, {in_[kGamma], in_[kBeta], in_[kStatistic], in_[kStatistic]});
    };
    // The second image gives the batch a spread, which x is too small to cancel.
    const auto normed = [&] { return normalized(tanh(x) * 0.5F + in_[kOtherImage]); };
    const auto doubled = [](const Operand& z) { return upsample_nearest(z, 2); };
    return any({normed, [&] { return silu(normed() + x); }, [&] { return add_bias(x, in_[kBeta]); },
                [&] { return conv2d(x, in_[kFilter], {.padding = 1}); },
                [&] { return gelu(normed() + normalized(in_[kImage] - tanh(x) * 0.5F)); },
                [&] { return avg_pool(silu(doubled(x) + doubled(in_[kOtherImage])), {2}); }},
               {[&] { return relu(normed() + x); },
                [&] {
                  return max_pool(relu(normed()), {3, 1, 1});
                },
                [&] { return avg_pool(relu(doubled(x)), {2}); }});
  }

  const std::vector<Operand>& in_;
  std::vector<Operand> pool_;
  Random random_;
  bool smooth_;
};

// A gradient can cancel to nothing, so each tensor's error is a share of its largest value or of 1.
double error_of(const CaseResults& actual, CaseResults expected) {
  double error = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    Values padded = actual.at(i);
    padded.push_back(1);
    expected[i].push_back(1);
    error = worse(error, relative_error(padded, expected[i]));
  }
  return error;
}

class RandomGraphs : public OnStandin {
 protected:
  void expect_agreement(DType precision, int count, int steps, double tolerance) {
    Device& gpu = open();
    for (int seed = 0; seed < count; ++seed) {
      const auto formula = [=](const auto& in) {
        return RandomGraph(in, seed, precision != DType::fp32).grow(steps);
      };
      // Whole vectors, and ragged ones.
      const OpCase op{"", graph_inputs(seed % 2 == 0 ? 8 : 3), formula, formula};
      const std::vector<Values> inputs = case_inputs(op, precision);
      const CaseResults expected = run_oracle(op, inputs, precision);
      for (Device* device : {cpu_.get(), &gpu}) {
        for (const bool fuse : {true, false}) {
          const CaseResults actual =
              run_kiln(op, inputs, precision, *device, {.fuse = fuse, .poison = seed % 3 == 0});
          EXPECT_LT(error_of(actual, expected), tolerance)
              << "seed " << seed << " on " << device->kind() << (fuse ? ", fused" : ", unfused");
        }
      }
    }
    EXPECT_EQ(standin::violations(), std::vector<std::string>());
  }
};

TEST_F(RandomGraphs, AgreeInFp32) { expect_agreement(DType::fp32, 150, 12, 1e-4); }
TEST_F(RandomGraphs, AgreeInBf16) { expect_agreement(DType::bf16, 40, 6, 4 * tolerance_for(DType::bf16)); }
TEST_F(RandomGraphs, AgreeInFp16) { expect_agreement(DType::fp16, 40, 6, 4 * tolerance_for(DType::fp16)); }

using SlowRandomGraphs = RandomGraphs;

TEST_F(SlowRandomGraphs, AgreeInFp32) { expect_agreement(DType::fp32, 1000, 20, 3e-4); }

}  // namespace
}  // namespace kiln::harness
