kiln_layer(runtime
  PUBLIC kiln_base kiln_kernel_headers)
