kiln_layer(ops COLD
  PUBLIC kiln_graph)
