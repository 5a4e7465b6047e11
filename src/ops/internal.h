// What ops share with each other and with the passes, and models have no use for.
#pragma once

#include "graph/call.h"
#include "kernels/library.h"
#include "kiln/ops.h"
#include "ops/autograd.h"

namespace kiln {

/// Rejects anything but fp32, bf16 and fp16.
void check_floating(const char* op, Tensor x);
/// Rejects anything but a floating [batch, height, width, channels].
void check_image(const char* op, Tensor x);
/// An axis of `x`, counted from the first. A negative one is counted from the end.
int checked_axis(const char* op, Tensor x, int axis);
std::vector<int> all_axes(Tensor x);
/// By NumPy's rule.
Shape broadcast_shape(const char* op, const Graph& graph, const Shape& a, const Shape& b);

/// Records a copy of `source` to a tensor that exists already, and so may have a home.
void record_copy(Tensor destination, Tensor source);

/// Has whatever computes `value` write it straight to its place in a region.
void deliver(Tensor value, Region region, int64_t element);

// These emit launches, and are for lowering and what follows it.

/// Lets `view` share the elements of `source`. That takes no launch, unless each has a home of its own.
void lower_as_view(Tensor view, Tensor source);
/// destination = factor * source, converted to the destination's type.
LaunchNode& copy_into(Tensor destination, Tensor source, float factor = 1);
/// destination += source.
LaunchNode& add_into(Tensor destination, Tensor source);
LaunchNode& clear(Tensor tensor);
/// Sums `tensor` over the ranks, in place, on the comm stream.
LaunchNode& all_reduce(Tensor tensor, kernels::Traffic traffic = kernels::Traffic::gradients);

}  // namespace kiln
