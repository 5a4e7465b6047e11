// An op is a plain struct that names its tensors and its attributes, and has
//
//   kName, or name()
//   inputs(), outputs()    its tensors; an empty one is an operand left out
//   lower()                emits the launches that compute it (call.h)
//
// and, if they apply,
//
//   gradient(Gradients&)   records the ops that take the outputs' gradients to the inputs
//   differentiable()       the inputs that a gradient can reach, if that is not all of them
//   flops()                its multiplications and additions, if those and not its bytes are its cost
//   attributes()           for print
//
// Its function in kiln/ops.h is its shape rule: it checks the arguments, makes the outputs and records it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

class Gradients;

using Tensors = std::vector<Tensor>;

/// Any op, with its type erased. It never changes: a pass replaces it with another.
class OpNode {
 public:
  template <class Op>
  OpNode(const Op& op, std::string layer)
      : op_(std::make_shared<const Held<Op>>(op)),
        inputs_(present(op.inputs())),
        outputs_(present(op.outputs())),
        layer_(std::move(layer)) {}

  const Tensors& inputs() const { return inputs_; }
  const Tensors& outputs() const { return outputs_; }
  const std::string& layer() const { return layer_; }

  std::string name() const { return op_->name(); }
  std::string attributes() const { return op_->attributes(); }
  double flops() const { return op_->flops(); }
  bool has_gradient() const { return op_->has_gradient(); }
  Tensors differentiable() const { return op_->differentiable(); }
  void gradient(Gradients& gradients) const { op_->gradient(gradients); }
  void lower() const { op_->lower(); }

  /// Null if this is another op.
  template <class Op>
  const Op* as() const {
    const auto* held = dynamic_cast<const Held<Op>*>(op_.get());
    return held != nullptr ? &held->op : nullptr;
  }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual std::string name() const = 0;
    virtual std::string attributes() const = 0;
    virtual double flops() const = 0;
    virtual bool has_gradient() const = 0;
    virtual Tensors differentiable() const = 0;
    virtual void gradient(Gradients& gradients) const = 0;
    virtual void lower() const = 0;
  };

  template <class Op>
  struct Held final : Interface {
    explicit Held(Op held) : op(std::move(held)) {}

    std::string name() const override {
      if constexpr (requires { op.name(); }) {
        return op.name();
      } else {
        return Op::kName;
      }
    }

    std::string attributes() const override {
      if constexpr (requires { op.attributes(); }) return op.attributes();
      return "";
    }

    double flops() const override {
      if constexpr (requires { op.flops(); }) return op.flops();
      return 0;
    }

    bool has_gradient() const override {
      return requires { &Op::gradient; };
    }

    Tensors differentiable() const override {
      if constexpr (requires { op.differentiable(); }) return op.differentiable();
      return op.inputs();
    }

    void gradient([[maybe_unused]] Gradients& gradients) const override {
      if constexpr (requires { &Op::gradient; }) op.gradient(gradients);
    }

    void lower() const override { op.lower(); }

    Op op;
  };

  static Tensors present(Tensors tensors) {
    std::erase(tensors, Tensor());
    return tensors;
  }

  std::shared_ptr<const Interface> op_;
  Tensors inputs_;
  Tensors outputs_;
  std::string layer_;
};

}  // namespace kiln
