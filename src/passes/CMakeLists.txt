kiln_layer(passes COLD
  PUBLIC kiln_ops)
