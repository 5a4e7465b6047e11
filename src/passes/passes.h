// The passes, a file each. pipeline.cpp has their order.
#pragma once

#include "graph/graph.h"

namespace kiln {

// On ops.

/// Turns a convolution at stride 2 or 4 on the image into one at stride 1 on cells of that many pixels a
/// side.
void move_stem_to_cells(Graph& graph);
/// Gives convolutions zero channels, up to the target's multiple, and keeps them from layer to layer.
void pad_channels_to_multiple(Graph& graph);
/// Has whatever makes the images write those channels too.
void fuse_image_padding(Graph& graph);
/// Moves a layer scale into the convolution and the bias before it.
void fold_layer_scales(Graph& graph);

void fuse_layer_norm_biases(Graph& graph);

/// Joins a batch norm or a bias with the add and the activation after it, and with the residual's batch norm.
void fuse_norm_tails(Graph& graph);
/// Joins a depthwise convolution with the batch norm and activation before it, and the statistics after it.
/// Unless it `will_differentiate`, it also takes the batch norm and activation after it, and their mean.
void use_own_depthwise(Graph& graph, bool will_differentiate, const DepthwiseTest& takes);

/// Joins squeeze-excite, global response norm and drop path with the passes on either side of them.
void fuse_gates(Graph& graph);

/// Takes a batch norm's statistics and gradients from the narrow input of the 1x1 convolution before it, so
/// that the wide result is never kept. If `only_where_it_pays`, by the target's prices.
void rewrite_gram_tails(Graph& graph, bool only_where_it_pays, const ProductTest& takes_product);
void fuse_upsample_tails(Graph& graph);
void fuse_norm_pools(Graph& graph);
/// For a graph that will not be differentiated.
void fold_into_convolutions(Graph& graph);
/// If it `will_differentiate`, a chain grows only as long as its gradient is one launch too.
void join_chains(Graph& graph, bool will_differentiate);
void fuse_loss_gradients(Graph& graph);
void skip_zero_pixels(Graph& graph);
/// Has a product read an operand the other way round, in place of a transpose. It follows the gradients.
void fold_transposes(Graph& graph);
/// Turns each op into its launches, and drops those whose results are never used.
void lower_ops(Graph& graph);

// On launches.

/// Tells the target of each convolution that the graph needs, so that an engine is chosen before it runs.
void announce_convolutions(Graph& graph);
/// Joins a narrow 1x1 convolution and the pass that reads its result into a kernel of kiln's own.
void use_own_products(Graph& graph, const ProductTest& takes_product);
/// Has a depthwise convolution's gradient sum its result, for a bias that it could not take in.
void fuse_depthwise_bias_sums(Graph& graph);

/// Moves batch norm's passes into the convolutions beside them, wherever the target recommends an engine for
/// that: its statistics into the one before, its application into the one after and into that one's filter
/// gradient, and its backward sums into that one's data gradient.
void use_fused_engines(Graph& graph);
/// Drops activations that backward reads, and repeats the launches that wrote them just before it does, to
/// the same bits. The forward pass ends at `loss`. With `sparingly` it takes only the target's
/// `repeated_share`; otherwise whatever makes the peak of memory lowest.
void recompute_activations(Graph& graph, Tensor loss, bool sparingly);
/// Gathers the launches that pad parameters, and those that cut their gradients back, into a few.
void batch_small_copies(Graph& graph);
/// Moves each filter gradient to the side stream, behind its data gradient. It is bound by arithmetic, and
/// there runs beside batch norm's backward passes, which are bound by memory.
void overlap_filter_gradients(Graph& graph);
/// Moves the launches that depend on the weights alone to the program's set-up.
void extract_setup(Graph& graph);
/// Drops the launches whose results are never used, and the optional results that nothing reads.
void prune(Graph& graph);
/// Has each pass that leaves partial sums finish them too, in place of the launch after it.
void fold_totals(Graph& graph);
/// Moves each urgent launch up to just after the last one that it depends on.
void hoist_urgent(Graph& graph);
/// Fills each temporary with NaN after its last use.
void poison_dead_values(Graph& graph);
/// Gives each temporary a home in the arena, sharing memory among those that are never live together.
void place_in_arena(Graph& graph, bool reuse_memory);

/// Marks the instructions that must wait for another stream, from the memory that they really touch.
void order_streams(Program& program);

}  // namespace kiln
