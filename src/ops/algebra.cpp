// The pointwise functions of kiln/ops.h, and the reductions. Each records a chain of one statement or two.
#include <unordered_set>

#include "ops/chain.h"

namespace kiln {
namespace {

using kernels::Code;

template <class Write>
Tensor unary(const std::string& name, Tensor x, Write write, std::optional<DType> dtype = {}) {
  check_floating(name.c_str(), x);
  Formula formula;
  const Expression value = write(formula, formula.load(x));
  const Tensor y = x.graph().temporary({dtype.value_or(x.dtype()), x.shape()});
  record(ops::chain_of(name, formula, value, y));
  return y;
}

Tensor binary(const char* name, Code code, Tensor a, float b) {
  return unary(name, a, [&](Formula& formula, Expression x) { return formula.apply(code, x, b); });
}

Tensor binary(const char* name, Code code, float a, Tensor b) {
  return unary(name, b, [&](Formula& formula, Expression x) { return formula.apply(code, a, x); });
}

Tensor function(const char* name, Code code, Tensor x) { return binary(name, code, x, 0); }

bool is_made_of_parameters(Tensor tensor) {
  Graph& graph = tensor.graph();
  std::unordered_set<int> seen;
  for (Tensors left{tensor}; !left.empty();) {
    const Tensor next = left.back();
    left.pop_back();
    if (!seen.insert(next.id()).second || graph.find_parameter(next) != nullptr) continue;
    const OpNode* producer = graph.ops().producer(next);
    if (producer == nullptr) return false;
    std::ranges::copy_if(producer->inputs(), std::back_inserter(left),
                         [](Tensor input) { return bool(input); });
  }
  return true;
}

// An fp32 parameter must not widen the activation that it scales, even where a batch of one has its shape.
DType common_type(Tensor a, Tensor b, const Shape& shape) {
  if (a.dtype() == b.dtype()) return a.dtype();
  const auto decides = [&](Tensor x, Tensor other) {
    return x.shape() == shape &&
           (other.shape() != shape || (is_made_of_parameters(other) && !is_made_of_parameters(x)));
  };
  return decides(a, b) ? a.dtype() : decides(b, a) ? b.dtype() : DType::fp32;
}

Tensor binary(const char* name, Code code, Tensor a, Tensor b) {
  check_floating(name, a);
  check_floating(name, b);
  const Shape shape = broadcast_shape(name, a.graph(), a.shape(), b.shape());
  Formula formula;
  const Expression first = formula.load(a);
  const Expression value = formula.apply(code, first, formula.load(b));
  const Tensor y = a.graph().temporary({common_type(a, b, shape), shape});
  record(ops::chain_of(name, formula, value, y));
  return y;
}

// A reduction's result, with its axes kept as ones and as the caller wants it.
struct Reduced {
  Reduced(const char* name, Tensor x, const std::vector<int>& axes, bool keep) {
    check_floating(name, x);
    std::vector<bool> gone(x.shape().size());
    for (const int given : axes) {
      const int axis = checked_axis(name, x, given);
      x.graph().check(!gone[axis], "{} was given the axis {} twice", name, axis);
      gone[axis] = true;
    }
    Shape ones = x.shape();
    for (size_t axis = 0; axis < gone.size(); ++axis) {
      if (gone[axis]) ones[axis] = 1;
      if (keep || !gone[axis]) shape.push_back(ones[axis]);
    }
    kept = x.graph().temporary({shape.empty() ? DType::fp32 : x.dtype(), ones});
  }

  Tensor kept;
  Shape shape;
};

Tensor scaled_sum(const char* name, Tensor x, const std::vector<int>& axes, bool keep, bool average) {
  const Reduced y(name, x, axes, keep);
  const double share =
      static_cast<double>(elements(y.kept.shape())) / static_cast<double>(elements(x.shape()));
  Formula formula;
  Expression value = formula.load(x);
  if (average) value = formula.apply(Code::multiply, value, static_cast<float>(share));
  record(ops::Chain(name, x.shape(), formula, {value}, {y.kept}));
  return reshape(y.kept, y.shape);
}

}  // namespace

// Equal maxima share it, as in PyTorch's amax. They are counted in fp32, which stays exact.
void ops::Largest::gradient(Gradients& gradients) const {
  Formula formula;
  const Expression value = formula.load(x);
  const Expression wins = formula.apply(Code::at_least, value, formula.load(y));
  const Tensor winners = x.graph().temporary({DType::fp32, y.shape()});
  record(Chain("count_maxima", x.shape(), formula, {wins}, {winners}));
  const Expression dy = formula.load(gradients.of(y));
  const Expression share = formula.apply(Code::divide, dy, formula.load(winners));
  const Expression dx = formula.apply(Code::gate, wins, share);
  gradients.add(x, record(chain_of("max_gradient", formula, dx, like(x))).results[0]);
}

void ops::Largest::lower() const {
  Formula formula;
  const Expression value = formula.load(x);
  Chain chain(kName, x.shape(), formula, {value}, {y});
  chain.takes_maximum = true;
  chain.lower();
}

Tensor operator+(Tensor a, Tensor b) { return binary("add", Code::add, a, b); }
Tensor operator+(Tensor a, float b) { return binary("add", Code::add, a, b); }
Tensor operator+(float a, Tensor b) { return b + a; }
Tensor operator-(Tensor a, Tensor b) { return binary("subtract", Code::subtract, a, b); }
Tensor operator-(Tensor a, float b) { return binary("subtract", Code::subtract, a, b); }
Tensor operator-(float a, Tensor b) { return binary("subtract", Code::subtract, a, b); }
Tensor operator*(Tensor a, Tensor b) { return binary("multiply", Code::multiply, a, b); }
Tensor operator*(Tensor a, float b) { return binary("multiply", Code::multiply, a, b); }
Tensor operator*(float a, Tensor b) { return b * a; }
Tensor operator/(Tensor a, Tensor b) { return binary("divide", Code::divide, a, b); }
Tensor operator/(Tensor a, float b) { return binary("divide", Code::divide, a, b); }
Tensor operator/(float a, Tensor b) { return binary("divide", Code::divide, a, b); }
Tensor operator-(Tensor x) { return binary("negate", Code::multiply, x, -1); }

Tensor maximum(Tensor a, Tensor b) { return binary("maximum", Code::maximum, a, b); }
Tensor maximum(Tensor a, float b) { return binary("maximum", Code::maximum, a, b); }
Tensor maximum(float a, Tensor b) { return maximum(b, a); }
Tensor minimum(Tensor a, Tensor b) { return binary("minimum", Code::minimum, a, b); }
Tensor minimum(Tensor a, float b) { return binary("minimum", Code::minimum, a, b); }
Tensor minimum(float a, Tensor b) { return minimum(b, a); }

Tensor clamp(Tensor x, float low, float high) {
  return unary("clamp", x, [&](Formula& formula, Expression value) {
    x.graph().check(low <= high, "clamp was given {} as its low end and {} as its high one", low, high);
    return formula.apply(Code::clamp_above, formula.apply(Code::clamp_below, value, low), high);
  });
}

Tensor pow(Tensor x, float exponent) {
  return unary("pow", x, [&](Formula& formula, Expression value) { return formula.power(value, exponent); });
}

Tensor exp(Tensor x) { return function("exp", Code::exp, x); }
Tensor log(Tensor x) { return function("log", Code::log, x); }
Tensor sqrt(Tensor x) { return function("sqrt", Code::sqrt, x); }
Tensor rsqrt(Tensor x) { return function("rsqrt", Code::rsqrt, x); }
Tensor abs(Tensor x) { return function("abs", Code::abs, x); }
Tensor stop_gradient(Tensor x) { return function("stop_gradient", Code::detach, x); }

Tensor activate(Tensor x, Activation activation) {
  return unary(name_of(activation), x, [&](Formula& formula, Expression value) {
    const float slope = activation.parameter;
    x.graph().check(!activation.is<activations::Rectifier>() || (slope >= 0 && slope <= 1),
                    "leaky_relu takes a slope from 0 to 1, not {}", slope);
    return formula.apply(activation, value);
  });
}

Tensor kernels::apply_own(const kernels::OwnFunctor& functor, Tensor x) {
  return unary(functor.name, x,
               [&](Formula& formula, Expression value) { return formula.apply(functor, value); });
}

Tensor cast(Tensor x, DType dtype) {
  if (x && x.dtype() == dtype) return x;
  const Tensor y = unary(
      "cast", x, [&](Formula& formula, Expression value) { return formula.round(value, dtype); }, dtype);
  check_floating("cast", y);
  return y;
}

Tensor in_precision(Tensor x) { return cast(x, x.graph().options().precision); }

Tensor sum(Tensor x, const std::vector<int>& axes, bool keep) {
  return scaled_sum("sum", x, axes, keep, false);
}
Tensor mean(Tensor x, const std::vector<int>& axes, bool keep) {
  return scaled_sum("mean", x, axes, keep, true);
}

Tensor max(Tensor x, const std::vector<int>& axes, bool keep) {
  const Reduced y("max", x, axes, keep);
  return reshape(record(ops::Largest{x, y.kept}).y, y.shape);
}

Tensor sum(Tensor x) { return sum(x, all_axes(x)); }
Tensor mean(Tensor x) { return mean(x, all_axes(x)); }
Tensor max(Tensor x) { return max(x, all_axes(x)); }

}  // namespace kiln
