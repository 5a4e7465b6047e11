kiln_layer(graph COLD
  PUBLIC kiln_runtime)
